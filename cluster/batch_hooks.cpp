#include "gpuherd/cluster/batch_hooks.hpp"

#include <poll.h>

#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

std::vector<BatchHooks::Warning> BatchHooks::advance() {
  std::vector<Warning> warnings;
  running_.remove_if([&](const auto& entry) {
    const auto& [call, process] = entry;
    pollfd ended{process.fd(), POLLIN, 0};
    if (poll(&ended, 1, 0) <= 0) return false;
    if (std::string text = judge_end_hook(process.reap(), call.log); !text.empty())
      warnings.push_back({call.jobs.last, std::move(text)});
    return true;
  });
  for (; !due_.empty() && running_.size() < kMostHooksAtOnce; due_.pop_front()) {
    const EndHookCall& call = due_.front();
    try {
      make_folder(parent_of(call.marker), 0700);
      running_.emplace_back(call, call.start(submitter_));
    } catch (const Shortage&) {
      break;
    } catch (const Error& error) {
      warnings.push_back({call.jobs.last, std::string("on_end could not start: ") + error.what()});
    }
  }
  return warnings;
}

}  // namespace gpuherd
