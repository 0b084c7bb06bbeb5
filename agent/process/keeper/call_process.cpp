#include "gpuherd/agent/process/keeper/call_process.hpp"

#include <sys/socket.h>

#include <array>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {

CallProcess::CallProcess(const RunCommand& command, int output) : started_(time_since_boot()) {
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  child_ = start_command(command, std::array{kNullDevice, output, output, theirs.get()});
}

void CallProcess::ask(const RunCommand& command) {
  const auto variable = [&](const char* name) {
    return command.environment.get(name).value_or("");
  };
  unsent_ = fmt::format("{} {} {} {} {}\n", variable("GPUHERD_JOB_ID"), variable("GPUHERD_ATTEMPT"),
                        command.job_key, command.call->function, command.call->kwargs);
  sent_ = 0;
  send_some();
}

pollfd CallProcess::interest() const {
  return {socket_.get(), static_cast<short>(sent_ < unsent_.size() ? POLLIN | POLLOUT : POLLIN), 0};
}

void CallProcess::send_some() {
  if (sent_ == unsent_.size()) return;
  const ssize_t put =
      send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (put > 0) sent_ += put;
}

void CallProcess::exchange() {
  static std::array<char, 64 * kKiB> block;
  send_some();
  for (ssize_t got = block.size(); socket_ && got == block.size();) {
    got = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (got > 0) received_.append(block.data(), got);
    const bool is_broken = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (is_broken || received_.size() > 2 * kMaxResultBytes) hang_up();
  }
}

std::optional<CallProcess::Answer> CallProcess::take_answer() {
  const std::size_t end = received_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  const std::size_t space = std::min(received_.find(' '), end);
  Answer answer{received_.substr(0, space),
                space < end ? received_.substr(space + 1, end - space - 1) : ""};
  received_.erase(0, end + 1);
  return answer;
}

}  // namespace gpuherd
