// SPDX-License-Identifier: MIT
// Requests to the module's netlink family, which softhca/control.h describes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <softhca/control.h>

#include "sysfs.hpp"

struct nlattr;
struct nlmsghdr;

namespace softhca::tools {

/// The attributes of a reply, or of a nest in it. They last as long as the call that gives them.
class Attributes {
public:
    Attributes(const void* start, std::size_t size);

    bool has(unsigned type) const { return find(type) != nullptr; }
    /// Of any width; 0 if it is absent.
    template <class Number = std::uint64_t>
    Number number(unsigned type) const {
        return static_cast<Number>(wide_number(type));
    }
    std::string text(unsigned type) const;
    std::vector<Attributes> nests(unsigned type) const;
    std::vector<unsigned> types() const;

private:
    const nlattr* find(unsigned type) const;
    std::uint64_t wide_number(unsigned type) const;

    std::vector<const nlattr*> all_;
};

class Request {
public:
    explicit Request(std::uint8_t command);

    /// The attribute is as wide as `Number`.
    template <class Number>
    Request& number(unsigned type, Number value) {
        return put(type, &value, sizeof(value));
    }
    Request& text(unsigned type, const std::string& value) {
        return put(type, value.c_str(), value.size() + 1);
    }
    Request& flag(unsigned type) { return put(type, "", 0); }
    /// What `fill` adds goes into the nest.
    Request& nest(unsigned type, const std::function<void()>& fill);

    /// Throws "cannot ACTION: ...", or the one of `causes` that fits.
    void send(std::string_view action, const Causes& causes = {});
    /// For a command that has one answer.
    void ask(const std::function<void(const Attributes&)>& take);
    void dump(const std::function<void(const Attributes&)>& take);

private:
    nlmsghdr* header();
    Request& put(unsigned type, const void* data, std::size_t size);
    /// Returns an errno, and the module's reason.
    std::pair<int, std::string> exchange(std::uint16_t family, std::uint16_t flags,
                                         const std::function<void(const Attributes&)>& take);
    static std::uint16_t family();

    std::vector<std::uint32_t> words_;
};

} // namespace softhca::tools
