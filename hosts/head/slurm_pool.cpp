#include "gpuherd/hosts/head/slurm_pool.hpp"

#include <cmath>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/hosts/allocation_folder.hpp"

namespace gpuherd {
namespace {

// Administrators object to more than about one question a minute.
constexpr Seconds kLongestLookPeriod{60};
constexpr Seconds kShortestLookPeriod{2};
constexpr Seconds kMostIdle{30};

}  // namespace

double SlurmPool::allocations_for(const ResourceRequest& request,
                                  const WaitingRequests::Line& line) const {
  const HostEntry& entry = pattern_.record().entry;
  const NodeSpec& spec = pattern_.node().spec();
  if (request.nodes == 1) {
    const std::size_t devices = spec.unseen_devices ? gpus_asked_by(entry.options).value_or(1)
                                                    : line.matches.at(pattern_.id()).devices.size();
    return 1 / static_cast<double>(request.devices == 0
                                       ? spec.jobs_without_device
                                       : std::max<std::size_t>(devices / request.devices, 1));
  }
  const auto others =
      static_cast<std::uint32_t>(std::ranges::count_if(line.matches, [&](const auto& match) {
        const Node& node = scheduler_.node(match.first);
        return node.spec().pool != entry.name && node.why_closed_to(request).empty();
      }));
  const std::uint32_t missing = others < request.nodes ? request.nodes - others : request.nodes;
  return missing <= entry.most ? missing : 0;
}

std::uint32_t SlurmPool::demand() const {
  const HostEntry& entry = pattern_.record().entry;
  const Node& node = pattern_.node();
  if (scheduler_.is_paused() || pattern_.record().is_draining || !entry.slurm_job.empty()) return 0;
  double wanted = 0;
  for (const auto& [key, line] : scheduler_.waiting().lines()) {
    if (!line.matches.contains(node.id()) || key.is_elastic || !key.where ||
        node.access().lacks.contains(key.where->needs))
      continue;
    const double each = allocations_for(key, line);
    if (each == 0) continue;
    const auto fits = [&, &request = key](const WaitingLine::Size& size) {
      ResourceRequest sized = request;
      sized.host = size.host;
      if (sized.memory) sized.memory = size.claim;
      sized.limit = size.limit;
      try {
        match_request(sized, node.id(), node.spec());
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    for (auto job = line.entries.first({}, fits); job && wanted < entry.most;
         job = line.entries.first(job->rank, fits))
      wanted += each;
  }
  return static_cast<std::uint32_t>(std::ceil(wanted - 1e-6));
}

void SlurmPool::call(Callback work, std::function<void(const std::string&)> done) {
  is_calling_ = true;
  loop_.in_background(std::move(work),
                      [this, done = std::move(done),
                       alive = std::weak_ptr(alive_)](const std::exception_ptr& error) {
                        if (alive.expired()) return;
                        is_calling_ = false;
                        std::string problem = shortened(what_of(error), kLongestDescription);
                        std::ranges::replace(problem, '\n', ' ');
                        done(printable(problem));
                      });
}

HostEntry SlurmPool::entry_for(const std::string& job, const std::string& node) const {
  HostEntry entry = pattern_.record().entry;
  entry.kind = HostEntry::Kind::allocation;
  entry.pool = entry.name;
  entry.name += "/" + (node.empty() ? job : node);
  entry.slurm_job = job;
  entry.slurm_node = node;
  return entry;
}

void SlurmPool::check(std::function<void(const std::string&)> done) {
  const std::string job = pattern_.record().entry.slurm_job;
  if (job.empty()) return call([calls = calls_] { calls.check(); }, std::move(done));
  const auto nodes = std::make_shared<std::vector<std::string>>();
  call(
      [=, calls = calls_, entry = entry_for(job, "")]() mutable {
        *nodes = calls.other_nodes();
        if (nodes->empty()) fail("this allocation has no other node");
        for (const std::string& node : *nodes) {
          entry.slurm_node = node;
          calls.hold_node(entry);
        }
      },
      [=, this](const std::string& problem) {
        for (const std::string& node : problem.empty() ? *nodes : std::vector<std::string>())
          hooks_.add(entry_for(job, node));
        done(problem);
      });
}

void SlurmPool::look() {
  const auto jobs = std::make_shared<std::map<std::string, SlurmJob>>();
  looked_at_ = EventLoop::now();
  look_period_ = std::clamp(look_period_ * 2, kShortestLookPeriod, kLongestLookPeriod);
  call([=, calls = calls_] { *jobs = calls.list(); },
       [=, this, asked_at = looked_at_](const std::string& problem) {
         if (!problem.empty()) refusal_ = problem;
         if (problem.empty()) take_listing(*jobs, asked_at);
       });
}

void SlurmPool::take_listing(const std::map<std::string, SlurmJob>& jobs, Time asked_at) {
  has_looked_ = true;
  std::set<std::string> known;
  for (Host* host : hooks_.allocations()) {
    Allocation& allocation = allocations_[host->id()];
    const auto job = jobs.find(host->record().entry.slurm_job);
    known.insert(host->record().entry.slurm_job);
    allocation.is_listed = job != jobs.end() || allocation.seen_at > asked_at;
    if (!allocation.is_listed) end(*host);
    if (job == jobs.end() || allocation.stage != Allocation::Stage::pending) continue;
    if (job->second.has_started) {
      allocation.stage = Allocation::Stage::started;
      host->reach_by(calls_.to_agent(host->record().entry));
    } else {
      host->reach_by({}, "it waits in Slurm's queue: " + job->second.reason);
    }
  }
  for (const auto& [id, job] : jobs) {
    if (known.contains(id) || given_back_.contains(id) ||
        !pattern_.record().entry.slurm_job.empty())
      continue;
    hooks_.add(entry_for(id, ""));
    awaits_new_one_ = false;
  }
  std::erase_if(given_back_, [&](const std::string& id) { return !jobs.contains(id); });
  if (std::exchange(awaits_new_one_, false))
    back_off("squeue does not list the allocation that sbatch has taken");
}

void SlurmPool::back_off(std::string reason) {
  pause_ = std::clamp(pause_ * 2, Seconds(15), Seconds(1800));
  submit_after_ = EventLoop::now() + pause_;
  refusal_ = std::move(reason);
  log("{}: {}", pattern_.name(), refusal_);
}

void SlurmPool::submit() {
  call([calls = calls_] { calls.submit(); },
       [this](const std::string& problem) {
         // A call that has failed may have been taken all the same.
         has_looked_ = false;
         look_period_ = {};
         awaits_new_one_ = problem.empty();
         if (!problem.empty()) return back_off(problem);
         refusal_.clear();
         look();
       });
}

void SlurmPool::leave(Host& host) {
  allocations_[host.id()].stage = Allocation::Stage::leaving;
  host.reach_by({}, "it is no longer needed");
  call(
      [calls = calls_, entry = host.record().entry] {
        if (entry.slurm_node.empty()) calls.cancel(entry.slurm_job);
        if (!entry.slurm_node.empty()) AllocationFolder(calls.folder_of(entry)).ask_to_leave();
      },
      [this](const std::string& /*problem*/) { look_period_ = {}; });
}

void SlurmPool::end(Host& host) {
  Allocation& allocation = allocations_[host.id()];
  const Allocation::Stage before = std::exchange(allocation.stage, Allocation::Stage::ended);
  if (before == Allocation::Stage::ended) return;
  if (before != Allocation::Stage::leaving && !allocation.has_worked && host.is_idle()) {
    const std::string why = AllocationFolder(calls_.folder_of(host.record().entry)).problem();
    back_off(fmt::format("the allocation {} has ended without running a job{}",
                         host.record().entry.slurm_job, why.empty() ? "" : ": " + why));
  }
  host.close("its allocation has ended");
  host.reach_by(
      host.is_idle() ? std::vector<std::string>() : calls_.to_remains(host.record().entry),
      "its allocation has ended");
}

void SlurmPool::follow(Host& host, bool is_wanted) {
  using Stage = Allocation::Stage;
  const Time now = EventLoop::now();
  Allocation& allocation = allocations_[host.id()];
  const AllocationFolder folder(calls_.folder_of(host.record().entry));
  if (!host.is_idle()) pause_ = {};
  allocation.has_worked |= !host.is_idle() || host.has_had_jobs();
  if (allocation.stage != Stage::ended && !host.is_up() && folder.has_ended()) end(host);
  if (allocation.stage == Stage::ended && host.is_idle() && !is_calling_) {
    // Slurm may still list it, as when only its holder has gone.
    if (const HostEntry& entry = host.record().entry;
        entry.slurm_node.empty() && allocation.is_listed) {
      given_back_.insert(entry.slurm_job);
      call([calls = calls_, job = entry.slurm_job] { calls.cancel(job); },
           [](const std::string& /*problem*/) {});
    }
    allocations_.erase(host.id());
    hooks_.drop(host);
    loop_.in_background([folder] { folder.remove(); }, [](const std::exception_ptr& /*error*/) {});
    return;
  }
  if (allocation.stage == Stage::pending && folder.is_ready()) {
    allocation.stage = Stage::started;
    host.reach_by(calls_.to_agent(host.record().entry));
  }
  if (allocation.stage == Stage::started && host.failure() &&
      now - host.down_since() < kShortestLookPeriod)
    look_period_ = kShortestLookPeriod;
  if (allocation.stage > Stage::started) return;
  const bool is_users_own = !host.record().entry.slurm_node.empty();
  if (is_wanted || is_users_own || !host.is_idle() || host.has_own_jobs())
    allocation.needed_at = now;
  const bool is_unneeded =
      now > allocation.needed_at + kMostIdle || (pattern_.record().is_draining && host.is_idle());
  if (!is_unneeded || is_calling_) return;
  if (allocation.stage == Stage::started && !allocation.has_worked && demand() > 0)
    back_off(fmt::format("the allocation {} has run no job{}", host.record().entry.slurm_job,
                         host.failure() ? ": " + host.failure()->reason : ""));
  leave(host);
}

void SlurmPool::tick() {
  using Stage = Allocation::Stage;
  const std::uint32_t wanted = demand();
  const bool has_gang = std::ranges::any_of(scheduler_.waiting().lines(), [&](const auto& line) {
    return line.first.nodes > 1 && line.second.matches.contains(pattern_.id());
  });
  std::uint32_t coming = 0;
  for (Host* host : hooks_.allocations()) {
    const Allocation& allocation = allocations_[host->id()];
    const bool is_fresh = allocation.stage == Stage::pending ||
                          (allocation.stage == Stage::started && host->connection() == 0);
    const bool is_kept_for_gang =
        has_gang && host->is_up() && host->is_idle() && host->node().access().lacks.empty() &&
        host->node().spec().ends_at - EventLoop::now() > pattern_.record().entry.time / 2;
    coming += is_fresh || is_kept_for_gang ? 1 : 0;
    follow(*host, (allocation.stage == Stage::pending || is_kept_for_gang) && coming <= wanted);
  }
  const std::size_t count = hooks_.allocations().size();
  pattern_.close(describe(count));
  if (is_calling_ || (count == 0 && wanted == 0 && has_looked_)) return;
  const Time now = EventLoop::now();
  if (now >= looked_at_ + look_period_ && (count > 0 || !has_looked_)) return look();
  if (has_looked_ && coming < wanted && count < pattern_.record().entry.most &&
      now >= submit_after_)
    submit();
}

std::string SlurmPool::describe(std::size_t allocations) const {
  const HostEntry& entry = pattern_.record().entry;
  if (!refusal_.empty()) return refusal_;
  if (!entry.slurm_job.empty())
    return fmt::format("it has {} of the allocation {}", counted(allocations, "node"),
                       entry.slurm_job);
  return fmt::format("it has {} of {} allocations, which last {}", allocations, entry.most,
                     format_duration(entry.time));
}

}  // namespace gpuherd
