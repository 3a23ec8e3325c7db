// SPDX-License-Identifier: MIT
// An intrusive list, for what must be queued with no allocation.
#pragma once

namespace softhca::detail {

/// A member of its owner, which leaves its list when it is destroyed. One with no owner is the
/// head of a list.
template <class Owner>
class ListNode {
public:
    explicit ListNode(Owner* owner = nullptr) noexcept : owner_(owner) {}
    ListNode(const ListNode&) = delete;
    ListNode& operator=(const ListNode&) = delete;
    ~ListNode() { unlink(); }

    Owner* owner() const noexcept { return owner_; }
    ListNode& next() const noexcept { return *next_; }
    ListNode& previous() const noexcept { return *previous_; }

    /// For a head: null if the list is empty.
    Owner* first() const noexcept { return next_->owner_; }
    Owner* last() const noexcept { return previous_->owner_; }

// GCC does not see that a node on the stack leaves its list before it goes.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wdangling-pointer"
#endif
    /// Moves `node` here from wherever it is. Before a head is the end of its list.
    void insert_before(ListNode& node) noexcept {
        node.unlink();
        node.next_ = this;
        node.previous_ = previous_;
        previous_->next_ = &node;
        previous_ = &node;
    }
#pragma GCC diagnostic pop

    /// Takes the place of `other` in its list, if it is in one.
    void replace(ListNode& other) noexcept {
        other.insert_before(*this);
        other.unlink();
    }

    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        next_ = previous_ = this;
    }

private:
    Owner* owner_;
    ListNode* next_ = this;
    ListNode* previous_ = this;
};

} // namespace softhca::detail
