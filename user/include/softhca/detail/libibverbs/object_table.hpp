// SPDX-License-Identifier: MIT
// The libibverbs objects of one context, under handles of our own.
#pragma once

#include <softhca/detail/libibverbs/translation.hpp>

#include <map>
#include <mutex>

namespace softhca::detail::ibv {

/// Each kind may depend only on later ones.
enum class Kind : std::uint8_t { qp, ah, mw, srq, cq, channel, mr, pd };

/// A queue's context pointer names its entry, which an event therefore leads back to.
struct Entry {
    Kind kind = Kind::qp;
    void* object = nullptr;
    std::uint64_t cookie = 0;
    /// What else callers know it by: a region's lkey, a window's index, a channel's descriptor.
    std::optional<std::uint32_t> alias{};
};

/// Threads: any number, but an object is not destroyed while another thread uses it.
class ObjectTable {
public:
    /// `make(Entry&)` returns the object, or null with errno set. Returns an errno.
    template <class Make>
    int add(Kind kind, std::uint32_t& handle, const Make& make) {
        Entry* entry = nullptr;
        {
            const std::lock_guard guard(lock_);
            while (++last_handle_ == 0 || entries_.contains(last_handle_)) {
            }
            handle = last_handle_;
            entry = &(entries_[handle] = {kind});
        }
        errno = 0;
        void* const object = make(*entry);
        const int error = object ? 0 : errno_of(-1);
        const std::lock_guard guard(lock_);
        entry->object = object;
        if (!object)
            entries_.erase(handle);
        return error;
    }

    void set_alias(std::uint32_t handle, std::uint32_t alias) {
        const std::lock_guard guard(lock_);
        Entry& entry = entries_.at(handle);
        drop_alias(entry);
        entry.alias = alias;
        aliases_[{entry.kind, alias}] = entry.object;
    }

    void* find(std::uint32_t handle) noexcept {
        const std::lock_guard guard(lock_);
        const auto found = entries_.find(handle);
        return found != entries_.end() ? found->second.object : nullptr;
    }

    /// Throws unless the handle names an object of that kind.
    template <class T>
    T* get(Kind kind, std::uint32_t handle) {
        const std::lock_guard guard(lock_);
        const auto found = entries_.find(handle);
        if (found == entries_.end() || found->second.kind != kind)
            throw std::system_error(EINVAL, std::generic_category());
        return static_cast<T*>(found->second.object);
    }

    template <class T>
    T* find_alias(Kind kind, std::uint32_t alias) noexcept {
        const std::lock_guard guard(lock_);
        const auto found = aliases_.find({kind, alias});
        return found != aliases_.end() ? static_cast<T*>(found->second) : nullptr;
    }

    /// Returns an errno. libibverbs waits here for events to be acknowledged, so no lock is held.
    int destroy(std::uint32_t handle) noexcept {
        std::unique_lock guard(lock_);
        auto node = entries_.extract(handle);
        if (!node)
            return EINVAL;
        guard.unlock();
        const int error = errno_of(destroy_object(node.mapped()));
        guard.lock();
        const bool is_channel = node.mapped().kind == Kind::channel;
        if (error == 0 || is_channel)
            drop_alias(node.mapped());
        if (error != 0)
            (is_channel ? dropped_channels_ : entries_).insert(std::move(node));
        // A channel lasts as long as its CQs.
        std::erase_if(dropped_channels_,
                      [](const auto& channel) { return destroy_object(channel.second) == 0; });
        return is_channel ? 0 : error;
    }

    /// What cannot be destroyed here goes when the kernel's context does.
    void destroy_all() noexcept {
        entries_.merge(dropped_channels_);
        for (auto kind = raw(Kind::qp); kind <= raw(Kind::pd); ++kind) {
            for (const auto& [handle, entry] : entries_) {
                if (raw(entry.kind) == kind)
                    destroy_object(entry);
            }
        }
        entries_.clear();
        aliases_.clear();
    }

private:
    void drop_alias(const Entry& entry) noexcept {
        const auto found = entry.alias ? aliases_.find({entry.kind, *entry.alias}) : aliases_.end();
        // The alias may have passed to a newer object already.
        if (found != aliases_.end() && found->second == entry.object)
            aliases_.erase(found);
    }

    static int destroy_object(const Entry& entry) noexcept {
        switch (entry.kind) {
        case Kind::qp:
            return ibv_destroy_qp(static_cast<ibv_qp*>(entry.object));
        case Kind::ah:
            return ibv_destroy_ah(static_cast<ibv_ah*>(entry.object));
        case Kind::mw:
            return ibv_dealloc_mw(static_cast<ibv_mw*>(entry.object));
        case Kind::srq:
            return ibv_destroy_srq(static_cast<ibv_srq*>(entry.object));
        case Kind::cq:
            return ibv_destroy_cq(static_cast<ibv_cq*>(entry.object));
        case Kind::channel:
            return ibv_destroy_comp_channel(static_cast<ibv_comp_channel*>(entry.object));
        case Kind::mr:
            return ibv_dereg_mr(static_cast<ibv_mr*>(entry.object));
        case Kind::pd:
            return ibv_dealloc_pd(static_cast<ibv_pd*>(entry.object));
        }
        return EINVAL;
    }

    std::mutex lock_;
    std::map<std::uint32_t, Entry> entries_;
    std::map<std::uint32_t, Entry> dropped_channels_;
    std::map<std::pair<Kind, std::uint32_t>, void*> aliases_;
    std::uint32_t last_handle_ = 0;
};

} // namespace softhca::detail::ibv
