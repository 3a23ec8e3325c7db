// SPDX-License-Identifier: MIT
// The runtime's verbs objects and their formatters.
#pragma once

#include <softhca/address_handle.hpp>
#include <softhca/completion_queue.hpp>
#include <softhca/device.hpp>
#include <softhca/device_memory.hpp>
#include <softhca/error.hpp>
#include <softhca/format.hpp>
#include <softhca/memory.hpp>
#include <softhca/queue_pair.hpp>
#include <softhca/shared_receive_queue.hpp>
#include <softhca/xrc_domain.hpp>
