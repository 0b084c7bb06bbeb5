#include "gpuherd/agent/process/keeper/call_process.hpp"

#include <array>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/wire/codec_rules.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {

template <>
inline constexpr auto kLastValue<CallAnswer::Kind> = CallAnswer::Kind::stale;

CallProcess::CallProcess(RunCommand launch, int output) : started_(time_since_boot()) {
  auto [ours, theirs] = socket_pair();
  channel_.emplace(std::move(ours)).accept_at_most(2 * kMaxResultBytes);
  // The interpreter may have a gpuherd of its own, which must be of this version.
  launch.arguments.push_back(exact_version());
  // An engine passes on only the three standard streams.
  child_ = launch.container
               ? start_command(launch, std::array{theirs.get(), theirs.get(), output})
               : start_command(launch, std::array{kNullDevice, output, output, theirs.get()});
}

void CallProcess::ask(const RunCommand& command) {
  if (!channel_) return;
  channel_->queue(CallRequest{.job_id = command.environment.get("GPUHERD_JOB_ID").value_or(""),
                              .attempt = command.environment.get("GPUHERD_ATTEMPT").value_or(""),
                              .job_key = command.job_key,
                              .result_file = command.result_file,
                              .function = command.call->function,
                              .kwargs = command.call->kwargs});
  send_some();
}

pollfd CallProcess::interest() const {
  if (!channel_) return {.fd = -1};
  const bool has_more_to_send = channel_->unsent_bytes() > 0;
  return {channel_->fd(), static_cast<short>(has_more_to_send ? POLLIN | POLLOUT : POLLIN), 0};
}

void CallProcess::send_some() try {
  channel_->flush(Channel::Wait::no);
} catch (const Disconnected&) {
  return;  // Its last answer may still be unread.
}

std::optional<CallAnswer> CallProcess::take_answer() try {
  if (!channel_) return std::nullopt;
  send_some();
  std::optional<CallAnswer> answer = channel_->next<CallAnswer>();
  while (!answer && channel_->fill(Channel::Wait::no)) answer = channel_->next<CallAnswer>();
  return answer;
} catch (const Error&) {
  // The process has gone, or a call has written something else to the socket.
  hang_up();
  return std::nullopt;
}

}  // namespace gpuherd
