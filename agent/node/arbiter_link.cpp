#include "gpuherd/agent/node/arbiter_link.hpp"

#include <unistd.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/scheduler/arbitration.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kLookPeriod{0.01};
constexpr Seconds kRetryPeriod{0.2};
// Of changes that cannot decide who is next.
constexpr Seconds kQuietPeriod{0.05};

bool is_urgent(const QueueState& state, const QueueState& before, const ArbiterNews& news) {
  if (state.grants_seen != before.grants_seen || state.requests != before.requests) return true;
  if (state.uses == before.uses) return false;
  return !state.requests.empty() || !news.is_alone ||
         !std::ranges::equal(state.uses, before.uses, {}, &GrantUse::name, &GrantUse::name);
}

}  // namespace

void ArbiterLink::refresh() {
  if (link_ || retry_timer_.is_set() || EventLoop::now() < look_again_at_) return;
  look_again_at_ = EventLoop::now() + kLookPeriod;
  if (file_exists(setup_.arbiter_socket)) return connect();
  if (std::exchange(problem_, {}).empty()) return;
  log("the arbiter's socket is gone; going on without one");
  shared_.reset();
  node_.hear_arbiter({});
}

void ArbiterLink::join_again() {
  if (!link_) return;
  shared_.set();
  on_lost("the arbiter has not heard of this node's new devices yet");
}

void ArbiterLink::connect() try {
  Fd socket = connect_at_once(setup_.arbiter_socket);
  if (!socket) return on_lost(fmt::format("the arbiter at {} is down", setup_.arbiter_socket));
  link_.emplace(
      loop_, std::move(socket), each<ArbiterReply>([this](ArbiterReply& reply, Channel& channel) {
        std::visit([&](auto& held) { this->handle(held, channel); }, reply);
      }),
      [this](const std::string& fault) {
        const std::string cause = refusal_.empty() ? fault : std::exchange(refusal_, {});
        on_lost("the connection to the arbiter has ended" + (cause.empty() ? "" : ": " + cause));
      });
  link_->send(ArbiterRequest(Join{kArbiterProtocol}));
  if (problem_.empty()) on_silence("the arbiter has not answered yet");
} catch (const Error& error) {
  on_lost(error.what());
}

void ArbiterLink::on_silence(const std::string& problem) {
  problem_ = problem;
  if (shared_.none()) shared_.set();
  node_.hear_arbiter({.shared = shared_,
                      .news = {.reason = problem + "; no job gets a device until it answers"},
                      .is_up = false});
}

void ArbiterLink::on_lost(const std::string& problem) {
  if (problem != problem_) log("{}", problem);
  on_silence(problem);
  is_welcome_ = false;
  arriving_.clear();
  grants_seen_ = 0;
  published_.reset();
  retry_timer_.set(kRetryPeriod, [] {});
  link_.reset();
}

void ArbiterLink::handle(const ArbiterWelcome& welcome, Channel& /*channel*/) {
  if (welcome.protocol != kArbiterProtocol)
    fail("it is of another version of gpuherd; an administrator has to upgrade and restart it");
  shared_.reset();
  their_index_.clear();
  for (const Device& device : setup_.devices) {
    const auto theirs = std::ranges::find(welcome.devices, device.identity());
    shared_[their_index_.size()] = theirs != welcome.devices.end();
    their_index_.push_back(theirs - welcome.devices.begin());
  }
  is_welcome_ = true;
  problem_.clear();
}

std::vector<DeviceIndex> ArbiterLink::as_ours(const std::vector<DeviceIndex>& theirs) const {
  std::vector<DeviceIndex> ours;
  for (const DeviceIndex device : theirs) {
    const auto found = std::ranges::find(their_index_, device);
    if (found != their_index_.end()) ours.push_back(found - their_index_.begin());
  }
  return ours;
}

void ArbiterLink::handle(Granted& granted, Channel& channel) {
  granted.devices = as_ours(granted.devices);
  arriving_.emplace_back(std::move(granted), channel.take_descriptor());
}

// False if the arbiter has stopped waiting for that. Its refusal is then still to be read.
bool ArbiterLink::take_arriving_grants() try {
  if (arriving_.empty()) return true;
  TakeGrants request;
  for (const auto& [granted, pipe] : arriving_) request.grants.push_back(granted.grant);
  link_->channel().queue(ArbiterRequest(std::move(request)));
  if (!link_->channel().flush(Channel::Wait::no)) fail("it does not read");
  return true;
} catch (const Disconnected&) {
  return false;
}

void ArbiterLink::handle(ArbiterNews& news, Channel& /*channel*/) {
  news.paused = as_ours(news.paused);
  for (WaitReason& reason : news.waiting) reason.request.devices = as_ours(reason.request.devices);
  news.held_by_others = as_ours(news.held_by_others);
  const std::vector<std::uint64_t> claimed = std::exchange(news.claimed_by_others, {});
  for (const DeviceIndex theirs : their_index_)
    news.claimed_by_others.push_back(theirs < claimed.size() ? claimed[theirs] : 0);
  Arbitration arbitration{shared_, std::move(news)};
  if (!take_arriving_grants()) return arriving_.clear();
  for (auto& [granted, pipe] : std::exchange(arriving_, {})) {
    ++grants_seen_;
    if (granted.devices.empty()) continue;
    handles_[granted.grant] = std::move(pipe);
    arbitration.granted.push_back(std::move(granted));
  }
  node_.hear_arbiter(arbitration);
}

std::string ArbiterLink::name_of(WorkId holder) const {
  const auto warm = commands_.warm_processes().find(holder);
  if (warm != commands_.warm_processes().end()) return warm->second.name;
  const auto running = std::ranges::find(commands_.running(), holder,
                                         [](const auto& entry) { return entry.second.work; });
  return running != commands_.running().end() ? running->second.name : "";
}

QueueState ArbiterLink::state() const {
  QueueState state = state_for_arbiter(node_, scheduler_.waiters(), scheduler_.now());
  std::tie(state.running, state.queued) = count_jobs_();
  state.grants_seen = grants_seen_;
  state.pool_owners = commands_.pool_owners();
  for (GrantRequest& request : state.requests) {
    for (DeviceIndex& device : request.devices) device = their_index_[device];
  }
  for (GrantUse& use : state.uses) {
    const GrantBook::Grant& grant = node_.grants().all().at(use.grant);
    use.name = grant.is_elastic ? "kernels" : name_of(grant.holder);
  }
  return state;
}

void ArbiterLink::publish() {
  const GrantBook& grants = node_.grants();
  if (is_welcome_) {
    QueueState now = state();
    if (!published_ || is_urgent(now, *published_, grants.news()) ||
        (now != *published_ && EventLoop::now() >= quiet_until_)) {
      link_->send(ArbiterRequest(now));
      // Before a grant ends, so that the arbiter does not decide on old requests.
      link_->flush();
      published_ = std::move(now);
      quiet_until_ = EventLoop::now() + kQuietPeriod;
    } else if (now != *published_ && !publish_timer_.is_set()) {
      publish_timer_.set(kQuietPeriod, [] {});
    }
  }
  std::erase_if(handles_, [&](const auto& entry) { return !grants.all().contains(entry.first); });
}

}  // namespace gpuherd
