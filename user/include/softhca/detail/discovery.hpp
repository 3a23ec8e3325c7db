// SPDX-License-Identifier: MIT
// Finding an HCA in sysfs, and opening its uverbs file.
#pragma once

#include <softhca/abi.h>
#include <softhca/detail/log.hpp>
#include <softhca/detail/posix.hpp>

#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace softhca::detail {

inline std::string hca_directory(std::string_view name) {
    return fmt::format("/sys/class/infiniband/{}", name);
}

inline std::vector<std::string> list_hcas() {
    std::vector<std::string> names = list_directory("/sys/class/infiniband");
    std::erase_if(names, [](const std::string& name) {
        return read_line(hca_directory(name) + "/device/modalias") !=
               "platform:" SOFTHCA_DRIVER_NAME;
    });
    return names;
}

/// The HCA called `name`, or the first if that is empty.
inline std::string find_hca(std::string_view name) {
    const std::vector<std::string> names = list_hcas();
    std::string others;
    for (const std::string& candidate : names) {
        if (name.empty() || candidate == name)
            return candidate;
        others += " " + candidate;
    }

    const std::string_view wanted = name.empty() ? "an HCA" : name;
    if (::access("/sys/kernel/softhca", F_OK) != 0)
        fail(ENODEV, "cannot open {}: the softhca module is not loaded; run 'modprobe softhca'",
             wanted);
    if (!name.empty() && ::access(hca_directory(name).c_str(), F_OK) == 0)
        fail(ENODEV,
             "cannot open {}: it belongs to another driver than softhca; build with "
             "SOFTHCA_LIBIBVERBS to open it",
             name);
    fail(ENODEV, "cannot open {}: there is no such HCA (there are:{}); 'softhca add' makes one",
         wanted, names.empty() ? " none" : others);
}

inline Fd open_uverbs(const std::string& name) {
    for (const std::string& node :
         list_directory(hca_directory(name) + "/device/infiniband_verbs")) {
        const std::string path = "/dev/infiniband/" + node;
        Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
        const int error = errno;
        if (file)
            return file;
        if (error == EACCES || error == EPERM)
            fail(error,
                 "cannot open {}: this user may not read and write {}; install softhca's udev "
                 "rule, or change the file's mode",
                 name, path);
        fail(error, "cannot open {}: {}", name, path);
    }
    fail(ENODEV, "cannot open {}: it has no uverbs device; run 'modprobe ib_uverbs'", name);
}

/// An attribute of the uverbs device that `fd` is open on, or nothing.
inline std::string uverbs_attribute(int fd, std::string_view attribute) {
    struct stat64 status {};
    if (::fstat64(fd, &status) != 0 || !S_ISCHR(status.st_mode))
        return {};
    return read_line(fmt::format("/sys/dev/char/{}:{}/{}", gnu_dev_major(status.st_rdev),
                                 gnu_dev_minor(status.st_rdev), attribute));
}

} // namespace softhca::detail
