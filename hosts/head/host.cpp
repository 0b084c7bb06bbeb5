#include "gpuherd/hosts/head/host.hpp"

#include <numeric>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/head/slurm_calls.hpp"

namespace gpuherd {
namespace {

void check_shape(const HostOffer& offer) {
  constexpr std::size_t kLongestText = 200;
  const auto is_plain = [](const std::string& text) {
    return !text.empty() && text.size() <= kLongestText && printable(text) == text &&
           text.find(',') == std::string::npos;
  };
  const bool are_devices_sound = std::ranges::all_of(offer.devices, [&](const Device& device) {
    return !device.views.empty() && is_plain(device.id) && is_plain(device.identity());
  });
  if (!are_devices_sound || offer.devices.size() > kMaxDevices || offer.cpus == 0 ||
      offer.jobs_per_device == 0 || offer.addresses.size() > kLongestText ||
      !std::ranges::all_of(offer.addresses, is_plain))
    fail("its agent has made an offer that makes no sense");
}

std::vector<std::string> identities(const std::vector<Device>& devices) {
  std::vector<std::string> names(devices.size());
  std::ranges::transform(devices, names.begin(), &Device::identity);
  return names;
}

}  // namespace

Host::Host(EventLoop& loop, Scheduler& scheduler, NodeId id, HostRecord record, const Hooks& hooks)
    : loop_(loop), scheduler_(scheduler), id_(id), record_(std::move(record)), hooks_(hooks) {
  make_node();
  refresh();
}

void Host::make_node() {
  const HostEntry& entry = record_.entry;
  const HostOffer offer = record_.offer.value_or(HostOffer{});
  const std::uint32_t cpus = std::min(offer.cpus, kMaxCpus);
  NodeSpec spec{
      .name = entry.name,
      .devices = offer.devices,
      .cpus = std::vector<std::uint32_t>(cpus),
      .ram = offer.ram,
      .jobs_per_device = offer.jobs_per_device,
      .jobs_without_device = record_.offer || entry.kind == HostEntry::Kind::slurm ? cpus : 0,
      .ends_at = ends_at_,
      .pool = entry.pool};
  // An allocation takes some seconds to begin and to end.
  constexpr std::chrono::seconds kOverhead{15};
  if (entry.kind == HostEntry::Kind::slurm)
    spec.pattern_for = entry.slurm_job.empty() ? entry.most : kMaxNodesOfJob;
  if (entry.kind == HostEntry::Kind::slurm && entry.slurm_job.empty())
    spec.longest_job = entry.time - kOverhead;
  // Only their number counts, since the host chooses the cores.
  std::iota(spec.cpus.begin(), spec.cpus.end(), 0);
  if (spec.pattern_for > 0 && !record_.offer)
    spec.unseen_devices = gpus_asked_by(entry.options).value_or(kMaxDevices);
  if (scheduler_.nodes().contains(id_) && is_idle()) {
    const Node::Access access = node().access();
    scheduler_.remove_node(id_);
    scheduler_.set_node(id_, std::make_shared<NodeSpec>(std::move(spec))).access() = access;
  } else {
    scheduler_.set_node(id_, std::make_shared<NodeSpec>(std::move(spec)));
  }
  is_node_stale_ = false;
}

void Host::set_pattern(const HostOffer& offer) {
  record_.offer = offer;
  make_node();
}

void Host::reach_by(std::vector<std::string> words, std::string why_not) {
  words_ = std::move(words);
  why_not_reached_ = std::move(why_not);
  failure_.reset();
  pause_ = {};
  retry_timer_.cancel();
  if (is_up_) heard_at_ = down_since_ = EventLoop::now();
  is_up_ = false;
  proofs_.reset();
  link_.reset();
  lacks_until_.clear();
  if (!words_.empty()) connect();
  refresh();
}

void Host::connect() try {
  Environment environment = record_.entry.environment;
  // The session that added the host may be over, and this dispatcher may be of a later one.
  if (const auto agent = environment_variable("SSH_AUTH_SOCK");
      agent && !file_exists(environment.get("SSH_AUTH_SOCK").value_or("")))
    environment.set("SSH_AUTH_SOCK", *agent);
  link_.emplace(
      loop_, words_, environment,
      HostLink::Hooks{
          .greeting = [this] { return hooks_.greeting(*this); },
          .on_message = [this](FromAgent& message) { take(message); },
          .on_end = [this](HostLink::Failure failure) { on_link_ended(std::move(failure)); }});
} catch (const Error& error) {
  retry_timer_.set({}, [this, reason = std::string(error.what())] { on_link_ended({reason}); });
}

void Host::on_link_ended(HostLink::Failure failure) {
  constexpr Seconds kLongestPause{20};
  // Hosts ban an address that keeps failing to log in.
  constexpr Seconds kPauseForPerson{600};
  if (!failure_ || failure_->reason != failure.reason)
    log("{} is unreachable: {}", name(), failure.reason);
  if (is_up_) heard_at_ = down_since_ = EventLoop::now();
  if (is_up_ && down_since_ > up_since_ + kLongestPause) pause_ = {};
  is_up_ = false;
  proofs_.reset();
  link_.reset();
  pause_ =
      failure.needs_person ? kPauseForPerson : std::clamp(pause_ * 2, Seconds(0.25), kLongestPause);
  failure_ = std::move(failure);
  retry_timer_.set(pause_, [this] { connect(); });
  refresh();
  hooks_.on_down(*this);
}

void Host::take(FromAgent& message) {
  if (std::holds_alternative<HostOffer>(message) == is_up_)
    fail("its agent's messages are out of order");
  if (auto* offer = std::get_if<HostOffer>(&message)) return take_offer(*offer);
  if (const auto* proof = std::get_if<Proof>(&message)) return proofs_->on_answer(*proof);
  if (auto* news = std::get_if<HostNews>(&message)) {
    news_ = std::move(*news);
    return refresh_devices();
  }
  if (const auto* ended = std::get_if<GuestEnded>(&message);
      ended != nullptr && ended->report.state != JobState::queued) {
    has_had_jobs_ = true;
    declines_.clear();
  }
  hooks_.on_message(*this, message);
}

void Host::take_offer(HostOffer& offer) {
  check_shape(offer);
  hooks_.check_offer(*this, offer);
  const bool has_forgotten = record_.offer && record_.offer->instance != offer.instance;
  const HostOffer before = std::exchange(record_.offer, offer).value_or(HostOffer{.cpus = 0});
  clock_offset_ = microseconds_now() - std::clamp<std::int64_t>(offer.now, 0, INT64_MAX / 4);
  if (offer.time_left) ends_at_ = EventLoop::now() + *offer.time_left;
  is_node_stale_ = identities(node().spec().devices) != identities(offer.devices) ||
                   before.cpus != offer.cpus || before.ram != offer.ram;
  if (!is_node_stale_ && offer.time_left) make_node();
  if (failure_) log("{} is up", name());
  failure_.reset();
  is_up_ = true;
  up_since_ = EventLoop::now();
  ++connection_;
  news_ = {};
  proofs_.emplace(loop_, [this](const ToAgent& message) { send(message); });
  refresh();
  hooks_.on_up(*this, has_forgotten);
}

void Host::note_lack(std::uint64_t needs, std::string reason, Seconds lasts) {
  scheduler_.node(id_).access().lacks[needs] = std::move(reason);
  lacks_until_[needs] = EventLoop::now() + lasts;
}

bool Host::keeps_declining(std::uint64_t needs) {
  constexpr std::uint32_t kMostInARow = 8;
  std::uint32_t& count = declines_[needs];
  count = (count + 1) % kMostInARow;
  return count == 0;
}

void Host::note_contest(const std::vector<DeviceIndex>& devices) {
  constexpr Seconds kLasts{10};
  for (const DeviceIndex device : devices) contested_until_[device] = EventLoop::now() + kLasts;
  refresh_devices();
}

void Host::close(std::string reason) {
  why_closed_ = std::move(reason);
  refresh();
}

void Host::refresh() {
  if (is_node_stale_ && is_idle()) make_node();
  Node::Access& access = scheduler_.node(id_).access();
  std::erase_if(lacks_until_, [](const auto& entry) { return entry.second <= EventLoop::now(); });
  std::erase_if(access.lacks,
                [&](const auto& entry) { return !lacks_until_.contains(entry.first); });
  access.is_unreachable = failure_.has_value();
  access.closed = why_closed_;
  if (is_node_stale_) access.closed = "its devices have changed, and its running jobs end first";
  if (!is_up_ && why_closed_.empty())
    access.closed = words_.empty() ? why_not_reached_ : "gpuherd is logging in";
  if (failure_) access.closed = "the link is down: " + failure_->reason;
  if (record_.is_draining) access.closed = "the host is being removed";
  refresh_devices();
}

void Host::refresh_devices() {
  Node& own = scheduler_.node(id_);
  for (DeviceIndex device = 0; device < own.device_count(); ++device) {
    DeviceStatus status{.device = own.spec().devices[device]};
    describe(status);
    own.device(device).out_of_service = is_up_ ? status.set_aside : "";
    own.device(device).has_mps = status.has_mps;
    own.device(device).is_contested =
        status.has_other_queues || contested_until_[device] > EventLoop::now();
  }
}

void Host::describe(DeviceStatus& status) const {
  if (failure_) status.set_aside = "its host is unreachable";
  const auto told = std::ranges::find(news_.devices, status.device.id,
                                      [](const DeviceStatus& one) { return one.device.id; });
  if (!is_up_ || told == news_.devices.end()) return;
  if (status.set_aside.empty()) status.set_aside = shortened(told->set_aside, kLongestDescription);
  status.our_bytes = told->our_bytes;
  status.foreign_bytes = told->foreign_bytes;
  status.load_percent = told->load_percent;
  status.celsius = told->celsius;
  status.has_mps = told->has_mps;
  status.warm_processes = told->warm_processes;
  status.has_other_queues = told->has_other_queues;
}

std::int64_t Host::own_time(std::int64_t its_time) const {
  return its_time <= 0
             ? 0
             : std::min(std::min(its_time, INT64_MAX / 4) + clock_offset_, microseconds_now());
}

HostStatus Host::status() const {
  using State = HostStatus::State;
  HostStatus status{.name = name(),
                    .state = is_up_ ? State::up : State::pending,
                    .reason = node().access().closed,
                    .devices = node().spec().devices};
  if (record_.is_draining || (is_up_ && !why_closed_.empty())) status.state = State::draining;
  if (failure_) {
    status.state = State::unreachable;
    status.reason = failure_->reason;
    status.lacks_program = failure_->lacks_program;
  }
  if (status.reason.empty() && !node().access().lacks.empty())
    status.reason = "not for some jobs: " + node().access().lacks.begin()->second;
  return status;
}

}  // namespace gpuherd
