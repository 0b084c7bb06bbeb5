#include "gpuherd/model/protocols/mps_protocol.hpp"

#include <csignal>

#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {

WardenLink::WardenLink(const std::string& socket) : channel_(connect_at_once(socket)) {}

void WardenLink::tell(WardenRequest request) try {
  if (fd() >= 0) channel_.send(request);
} catch (const Error&) {
  return;  // Its last news can still be read.
}

const WardenNews& WardenLink::ask(WardenRequest::Kind kind) {
  if (!news_.damage.empty()) return news_;
  tell({kind});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  try {
    for (pollfd readable{fd(), POLLIN, 0}; fd() >= 0; channel_.fill(Channel::Wait::no)) {
      if (std::optional<WardenNews> news = channel_.next<WardenNews>())
        return news_ = std::move(*news);
      if (poll_until({&readable, 1}, std::chrono::steady_clock::now() + std::chrono::seconds(2)))
        continue;
      if (std::chrono::steady_clock::now() > deadline) break;
      // It may have been stopped, like any of its user's processes.
      if (news_.warden > 0) kill(news_.warden, SIGCONT);
    }
  } catch (const Error&) {
    news_.problem.clear();
  }
  news_.damage = "the process that watched the server has gone";
  return news_;
}

}  // namespace gpuherd
