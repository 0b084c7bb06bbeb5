#include "simulator/crashes.hpp"

#include <filesystem>

#include "gpuherd/common/error.hpp"
#include "gpuherd/dispatcher/queue/outlook.hpp"
#include "simulator/clients.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd::simulation {
namespace {

constexpr std::uint64_t kTroubledEvents = 2000;
constexpr int kMostCalmSteps = 100'000;

Setup setup_in(const std::string& folder) {
  Setup setup{StateFolder(folder)};
  for (std::size_t index = 0; index < kCards; ++index)
    setup.devices.push_back(invent_device(index, kCardMemory, 2000, 1024));
  return setup;
}

class Run {
 public:
  Run(std::uint32_t seed, const std::string& folder, CrashCounts& counts)
      : world_(seed, counts), setup_(setup_in(folder)), counts_(counts), clients_(world_, counts) {
    world_.tempt_fate = [this] { tempt_fate(); };
    if (world_.one_in(3)) setup_.settings.history_jobs = kShortHistory;
  }

  void live() {
    for (const std::uint64_t end = counts_.events + kTroubledEvents; counts_.events < end;) step();
    world_.is_calm = true;
    step();
    set_disk_full(false);
    dispatcher_->scheduler.set_paused(false);
    for (int steps = 0; !is_over(); ++steps) {
      require(steps < kMostCalmSteps, "job {} never ends: {}", first_unfinished().value,
              why_waiting(queue(), first_unfinished()));
      if (steps % 50 == 0) clients_.set_held(*dispatcher_, kAllJobs, false);
      step();
    }
    dispatcher_->loop.settle();
    check_store();
    for (const auto& [id, job] : world_.by_id) {
      require(is_finished(world_.last_seen[id].state), "job {} was forgotten", id.value);
      counts_.jobs_done += job->work_done ? 1 : 0;
    }
  }

 private:
  static constexpr std::uint64_t kShortHistory = 60;

  [[nodiscard]] const JobQueue& queue() const { return dispatcher_->loop.queue(); }
  [[nodiscard]] JobId first_unfinished() const {
    return queue().dependencies().unfinished("").first().value_or(JobId{});
  }
  [[nodiscard]] bool is_over() const {
    return queue().unfinished_jobs() == 0 && dispatcher_->loop.slices().is_idle();
  }

  void tempt_fate() {
    if (world_.is_calm) return;
    if (world_.one_in(is_disk_full_ ? 25 : 300)) set_disk_full(!is_disk_full_);
    if (world_.one_in(400)) throw Crash();  // NOLINT(hicpp-exception-baseclass)
  }

  void set_disk_full(bool full) {
    counts_.full_disks += full && !is_disk_full_ ? 1 : 0;
    is_disk_full_ = full;
    dispatcher_->store.database().run_script(full ? "PRAGMA query_only = 1"
                                                  : "PRAGMA query_only = 0");
  }

  // The loop asks for the time once for each event, and once before it decides.
  Moment now() {
    counts_.events += std::exchange(is_deciding_, false) ? 0 : 1;
    tempt_fate();
    microseconds_ += 1000;
    world_.now = std::chrono::microseconds(microseconds_);
    return {world_.now, microseconds_};
  }

  void start_dispatcher() {
    dispatcher_ = std::make_unique<FakeDispatcher>(
        setup_, world_, lab_, NodeSpec{"", setup_.devices, {0, 1, 2, 3}, 6 * kGiB, 4, 2},
        /*slice=*/1 + world_.below(6));
    FakeDispatcher& made = *dispatcher_;
    if (has_arbiter_) lab_.connect(made.node);
    made.loop.connect({
        .now = [this] { return now(); },
        .runner = [&made](NodeId /*node*/, RunnerId id) -> Runner& { return made.runner(id); },
        .on_change =
            [this, &made](const JobChange& change) {
              made.history.on_change(change);
              clients_.on_change(change, ++microseconds_);
            },

        .before_deciding = [this] { is_deciding_ = true; },
        .after_deciding = [&made] { return made.kernels.carry_out_orders(); },
    });
    set_disk_full(is_disk_full_);
    check_store();
    made.admission.recover();
    made.loop.settle();
    clients_.reconnect(made);
  }

  void step() {
    try {
      dispatcher_ ? let_something_happen() : start_dispatcher();
      if (world_.one_in(3)) return;
      end_turn();
      if (world_.one_in(20)) check_reasons();
    } catch (const Crash&) {
      ++counts_.crashes;
      dispatcher_.reset();
      world_.warm.clear();
      lab_.disconnect();
      if (world_.one_in(8)) world_.reboot();
    }
  }

  void let_something_happen() {
    FakeDispatcher& dispatcher = *dispatcher_;
    const DeviceIndex device = world_.below(kCards);
    if (!world_.is_calm) {
      if (world_.one_in(queue().unfinished_jobs() < 30 ? 6 : 40)) {
        dispatcher.loop.settle();
        return clients_.ask_anything(dispatcher);
      }
      if (world_.one_in(100)) return dispatcher.kernels.crash_worker(device);
      if (world_.one_in(3000))
        return dispatcher.loop.report(DeviceFaulted{kLocalNode, device, "a fault"});
      if (world_.one_in(dispatcher.scheduler.is_paused() ? 10 : 200))
        return dispatcher.scheduler.set_paused(!dispatcher.scheduler.is_paused());
    }
    Mailbox& mail = dispatcher.agent.mail;
    if (has_arbiter_ && world_.one_in(20)) {
      lab_.move_rival();
    } else if (lab_.has_news() && world_.one_in(2)) {
      ++counts_.events;
      lab_.deliver_news(dispatcher.node);
    } else if (dispatcher.kernels.is_busy(device) && world_.one_in(2)) {
      now();
      dispatcher.kernels.finish_tile(device);
    } else if (!world_.processes.empty() && world_.one_in(4)) {
      dispatcher.processes.end_any_process();
    } else if (!mail.empty()) {
      const auto message = world_.any_of(mail);
      (*message)();
      mail.erase(message);
    } else if (world_.one_in(10)) {
      microseconds_ += 1'000'000;
    }
  }

  void end_turn() {
    FakeDispatcher& dispatcher = *dispatcher_;
    dispatcher.loop.slices().advance();
    dispatcher.loop.settle();
    if (has_arbiter_) {
      lab_.publish(dispatcher.scheduler);
      lab_.decide(world_.now);
    }
    if (!dispatcher.loop.ledger().is_clean() || !dispatcher.history.is_trim_due()) return;
    try {
      dispatcher.history.trim({});
    } catch (const Error& error) {
      require(is_disk_full_, "cannot trim: {}", error.what());
    }
  }

  // What a restart would find.
  void check_store() {
    Store& store = dispatcher_->store;
    std::map<JobId, JobStatus> stored;
    Tally counted;
    for (const StoredJob& job : store.jobs().read(kAllJobs, UINT64_MAX)) {
      ++counted[job.status.state];
      world_.last_seen[job.id] = stored[job.id] = job.status;
    }
    require(counted.counts == store.groups().tally().counts, "the tally is {} for {}",
            store.groups().tally().text(), counted.text());
    for (const auto& [id, job] : world_.by_id) {
      const auto found = stored.extract(id);
      if (!found) {
        const bool may_go = job->may_be_cleaned || setup_.settings.history_jobs == kShortHistory;
        require(may_go && is_finished(world_.last_seen[id].state),
                "job {} is lost, and was last {}", id.value, name_of(world_.last_seen[id].state));
        continue;
      }
      const JobStatus& status = found.mapped();
      require(!job->cancel_confirmed || status.cancelled || is_finished(status.state),
              "the confirmed cancel of job {} is undone", id.value);
      require(status.finished_at == 0 || status.finished_at != job->end_undone_by_retry,
              "the confirmed retry of job {} is undone", id.value);
      job->end_before_requeue = 0;
    }
    require(stored.empty() || clients_.await_answers(), "jobs are stored that nobody submitted");
  }

  [[nodiscard]] CommandWork command_of(JobId id) const {
    const JobSpec spec = dispatcher_->store.spec(id);
    const auto* command = std::get_if<CommandWork>(&spec.work);
    return command != nullptr ? *command : CommandWork{.gpus = 1};
  }

  // Only such a job's claim can hold back one that needs no device.
  [[nodiscard]] bool does_another_wait_for_the_host(JobId id) const {
    return std::ranges::any_of(world_.by_id, [&](const auto& other) {
      return other.first != id && queue().is_waiting(other.first) &&
             command_of(other.first).host.any();
    });
  }

  void check_reasons() {
    if (!dispatcher_->loop.slices().is_idle() || queue().dependencies().has_freed()) return;
    for (const auto& [id, job] : world_.by_id) {
      if (world_.last_seen[id].state != JobState::queued || !queue().is_unfinished(id)) continue;
      const std::string why = why_waiting(queue(), id);
      bool is_true = !why.empty() && !why.starts_with("is being queued");
      if (why == "the queue is paused") is_true = queue().scheduler().is_paused();
      if (why.starts_with("waits for job "))
        is_true = queue().is_unfinished({std::stoull(why.substr(why.find_first_of("0123456789")))});
      if (why.ends_with("taken") || why.ends_with("free core"))
        is_true = !queue().jobs().running().empty() || has_arbiter_ ||
                  !dispatcher_->node.allocations().empty();
      if (why == "waits for its turn" && command_of(id).gpus == 0)
        is_true = does_another_wait_for_the_host(id);
      require(is_true, "job {} is queued for the wrong reason \"{}\"", id.value, why);
    }
  }

  World world_;
  Setup setup_;
  CrashCounts& counts_;
  Clients clients_;
  FakeLab lab_{world_, setup_.devices};
  bool has_arbiter_ = world_.one_in(2);
  std::unique_ptr<FakeDispatcher> dispatcher_;
  std::int64_t microseconds_ = 0;
  bool is_disk_full_ = false;

  bool is_deciding_ = false;
};

}  // namespace

void simulate_crashes(std::uint32_t seed, const std::string& folder, CrashCounts& counts) {
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  try {
    Run(seed, folder, counts).live();
  } catch (const std::exception& error) {
    throw std::logic_error(fmt::format("seed {}: {}", seed, error.what()));
  }
}

}  // namespace gpuherd::simulation
