#include "gpuherd/hosts/head/host_link.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kMostSilentPulses = 15;
// A login, and the start of the host's drivers.
constexpr std::uint32_t kMostPulsesToStart = 90;

}  // namespace

HostLink::HostLink(EventLoop& loop, std::vector<std::string> words, const Environment& environment,
                   Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      program_(file_name_of(words.at(0))),
      complaints_(memfd_create("gpuherd-link", MFD_CLOEXEC)) {
  const std::optional<std::string> program = find_program(words[0], environment, "/");
  if (!program) fail("{} is not installed", words[0]);
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  process_ = start_child({*program,
                          std::move(words),
                          environment,
                          {theirs.get(), theirs.get(), complaints_.get()},
                          "/",
                          SpawnRequest::Group::own_session});
  login_watch_.emplace(loop_, socket_.get());
  await_agent();
  pulse();
}

HostLink::~HostLink() {
  link_.reset();
  login_watch_.reset();
  socket_.reset();
  // At the end of its input it leaves by itself, which lets srun end its step in order.
  loop_.in_background(
      [process = std::make_shared<Process>(std::move(*process_))] {
        if (!wait_for_exit(process->pid(), std::chrono::seconds(1))) kill(-process->pid(), SIGKILL);
        process->reap();
      },
      [](const std::exception_ptr& /*error*/) {});
}

// The agent says no more until it is greeted, so nothing of its messages is read here.
void HostLink::await_agent() {
  login_watch_->when_readable([this] {
    std::array<char, 4 * kKiB> block{};
    const ssize_t got = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return end({});
    chatter_.erase(0, chatter_.size() - std::min(chatter_.size(), block.size()));
    chatter_.append(block.data(), std::max<ssize_t>(got, 0));
    if (chatter_.find(kNoAgentLine) != std::string::npos)
      return end({.reason = "it has no gpuherd of this version; `gpuherd hosts add` puts one there",
                  .lacks_program = true});
    if (!chatter_.ends_with(kAgentLine)) return await_agent();
    link_.emplace(
        loop_, duplicate(socket_.get()), [this](Channel& channel) { return receive(channel); },
        [this](const std::string& fault) { end({fault}); });
    link_->channel().accept_at_most(16 * kMiB);
    send(hooks_.greeting());
  });
}

bool HostLink::receive(Channel& channel) {
  std::optional<FromAgent> message = channel.next<FromAgent>();
  if (!message || end_timer_.is_set()) return false;
  has_heard_ = true;
  silent_pulses_ = 0;
  hooks_.on_message(*message);
  return true;
}

void HostLink::in_background(Callback work) {
  link_->hold();
  is_working_ = true;
  loop_.in_background(std::move(work),
                      [this, alive = std::weak_ptr(alive_)](const std::exception_ptr& error) {
                        if (alive.expired()) return;
                        is_working_ = false;
                        if (error) return end({what_of(error)});
                        link_->resume();
                      });
}

void HostLink::send_bulk(CodePiece piece) {
  bulk_.push_back(std::move(piece));
  send_some_bulk();
}

void HostLink::send_some_bulk() {
  for (; !bulk_.empty() && link_->channel().unsent_bytes() < 4 * kPieceBytes; bulk_.pop_front())
    send(std::move(bulk_.front()));
  if (!bulk_.empty()) bulk_timer_.set(std::chrono::milliseconds(2), [this] { send_some_bulk(); });
}

// Pulses are counted, and not seconds, since this machine may have slept.
void HostLink::pulse() {
  const std::uint32_t most = has_heard_ ? kMostSilentPulses : kMostPulsesToStart;
  if (!is_working_ && ++silent_pulses_ > most)
    return end({fmt::format("it has been silent for {}", format_duration(most * kPulsePeriod))});
  if (has_heard_) send(KeepAlive{});
  pulse_timer_.set(kPulsePeriod, [this] { pulse(); });
}

void HostLink::end(Failure failure) {
  // The program may still be writing its last words.
  constexpr std::chrono::milliseconds kLastWords{50};
  if (end_timer_.is_set()) return;
  pulse_timer_.cancel();
  end_timer_.set(kLastWords, [this, failure = std::move(failure)] {
    loop_.post([failure = failure.reason.empty() ? account_of_program() : failure,
                on_end = hooks_.on_end, alive = std::weak_ptr(alive_)] {
      if (!alive.expired()) on_end(failure);
    });
  });
}

HostLink::Failure HostLink::account_of_program() const {
  constexpr std::uint64_t kMostBytes = 400;
  const std::uint64_t size = inspect(complaints_.get()).st_size;
  std::string text(trim(
      read_text_at(complaints_.get(), kMostBytes, size - std::min(size, kMostBytes), program_)));
  std::erase(text, '\r');
  std::ranges::replace(text, '\n', ' ');
  if (text.empty()) return {program_ + " has ended"};
  const bool needs_person =
      program_ == "ssh" && (text.find("Permission denied (") != std::string::npos ||
                            text.find("Host key verification failed") != std::string::npos);
  if (needs_person)
    text +=
        " This login needs a person: log in once by hand, with a key in ssh-agent or a "
        "ControlMaster that persists, and add the host again";
  return {.reason = printable(text), .needs_person = needs_person};
}

}  // namespace gpuherd
