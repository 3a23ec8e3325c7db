// SPDX-License-Identifier: MIT
// Waiting for the first or for all of several operations, waits and tasks.
#pragma once

#include <softhca/coro/loop.hpp>

#include <ranges>
#include <tuple>
#include <variant>

namespace softhca::detail {

template <class T>
concept Awaitable = requires(T& awaited) {
    Awaiting::has_ended(awaited);
};

template <class T>
concept AwaitableRange = std::ranges::forward_range<T> && Awaitable<std::ranges::range_value_t<T>>;

/// Calls `visit` for each item of a tuple of references, or of a range.
template <class Items, class Visit>
void for_each_item(Items& items, const Visit& visit) {
    if constexpr (std::ranges::range<Items>)
        std::ranges::for_each(items, visit);
    else
        std::apply([&](auto&... item) { (visit(item), ...); }, items);
}

/// Awaits the first of some items to end. It refers to them, and changes none that has not ended.
template <class Items>
class [[nodiscard]] FirstToEnd {
public:
    explicit FirstToEnd(Items items) noexcept : items_(std::forward<Items>(items)) {}
    FirstToEnd(FirstToEnd&&) noexcept = default;
    /// The items may outlive a coroutine that is destroyed while it waits.
    ~FirstToEnd() { detach(); }

    bool await_ready() {
        for_each_item(items_, [](auto& item) { Awaiting::start(item); });
        const auto [first, count] = search();
        return first < count || count == 0;
    }

    void await_suspend(std::coroutine_handle<> coroutine) noexcept {
        attached_ = true;
        for_each_item(items_, [&](auto& item) { Awaiting::attach(item, coroutine); });
    }

    std::size_t await_resume() noexcept {
        detach();
        return search().first;
    }

private:
    void detach() noexcept {
        if (std::exchange(attached_, false))
            for_each_item(items_, [](auto& item) { Awaiting::detach(item); });
    }

    /// The index of the first that has ended, or else their number; and their number.
    std::pair<std::size_t, std::size_t> search() noexcept {
        std::size_t first = 0, count = 0;
        for_each_item(items_, [&](auto& item) {
            first += first == count && !Awaiting::has_ended(item);
            ++count;
        });
        return {first, count};
    }

    Items items_;
    bool attached_ = false;
};

template <class T>
auto result_of(T& awaited) {
    if constexpr (std::is_void_v<decltype(Awaiting::result(awaited))>)
        return Awaiting::result(awaited), std::monostate{};
    else
        return Awaiting::result(awaited);
}

template <class T>
using ResultOf = decltype(result_of(std::declval<T&>()));

/// Each type is a reference, or that of an item that has been moved here.
template <class... Items, std::size_t... Index>
coro::Task<std::tuple<ResultOf<Items>...>> all_of(std::tuple<Items...> items,
                                                  std::index_sequence<Index...>) {
    (Awaiting::start(std::get<Index>(items)), ...);
    (co_await FirstToEnd(std::tie(std::get<Index>(items))), ...);
    co_return std::tuple<ResultOf<Items>...>{result_of(std::get<Index>(items))...};
}

} // namespace softhca::detail

namespace softhca::coro {

/// Awaiting it yields the index of the first of the operations, waits and tasks that has ended.
/// That one can then be awaited for its result, at once. The others go on, and can be awaited
/// later. It allocates nothing, and takes variables only: dropping an operation would fail its QP.
template <detail::Awaitable... Items>
auto when_any(Items&... items) noexcept {
    return detail::FirstToEnd(std::tie(items...));
}

/// The same for a range of them. An empty one yields 0 at once.
template <detail::AwaitableRange Range>
auto when_any(Range& items) noexcept {
    return detail::FirstToEnd<Range&>(items);
}

/// Runs the operations, waits and tasks together, and yields a tuple of their results once all have
/// ended. A Task<> gives a std::monostate. If tasks threw, it throws what the leftmost did. It
/// refers to variables, and owns temporaries.
template <detail::Awaitable... Items>
auto when_all(Items&&... items) {
    return detail::all_of(std::tuple<Items...>(std::forward<Items>(items)...),
                          std::index_sequence_for<Items...>{});
}

/// Ends once all of a range have. Each can then be awaited for its result, at once.
template <detail::AwaitableRange Range>
Task<> when_all(Range& items) {
    for (auto& item : items)
        detail::Awaiting::start(item);
    for (auto& item : items)
        co_await when_any(item);
}

} // namespace softhca::coro
