// SPDX-License-Identifier: MIT
// co_await for a QP's operations, and for connecting and accepting.
#pragma once

#include <softhca/coro/event.hpp>
#include <softhca/coro/link.hpp>
#include <softhca/coro/loop.hpp>
#include <softhca/coro/queue.hpp>
#include <softhca/coro/task.hpp>
#include <softhca/coro/when.hpp>
