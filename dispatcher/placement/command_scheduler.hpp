#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/placement/device_booking.hpp"
#include "gpuherd/dispatcher/placement/grant_book.hpp"
#include "gpuherd/dispatcher/placement/host_booking.hpp"
#include "gpuherd/dispatcher/placement/learned_claims.hpp"
#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"
#include "gpuherd/dispatcher/placement/waiting_line.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"

namespace gpuherd {

// Places commands on devices in order of rank. One that does not fit claims the devices, cores and
// memory that it is waiting for, so that later jobs cannot starve it, and leaves them all else.
// Commands that could neither start nor claim anything are never looked at.
class CommandScheduler {
 public:
  CommandScheduler(const std::vector<DeviceSpec>& devices, SchedulerLimits limits,
                   std::vector<DeviceBooking>& bookings, TileScheduler& kernels, GrantBook& grants,
                   Decisions& decisions);

  void add(WorkId job, Rank rank, const CommandRequest& request);
  void withdraw(Rank rank, const CommandRequest& request);
  // What a command has been given.
  struct Given {
    std::vector<DeviceIndex> devices;
    HostBooking::Cpus cpus;
    Time since{};
  };
  // For a command that an earlier dispatcher started.
  void adopt(WorkId job, Rank rank, const CommandRequest& request, Given given);
  void release(WorkId job);
  // The same, but its grant stays its own, for when it comes back.
  void suspend(WorkId job);
  // For a suspended command, which needs it all the more.
  void keep_ram(std::uint64_t bytes) {
    host_.book({}, bytes);
    kept_ram_ += bytes;
  }
  void release_ram(std::uint64_t bytes) {
    host_.release({}, bytes);
    kept_ram_ -= bytes;
  }

  // Some processes give way: those of Python pools, and the warm ones of calls. One that is idle
  // does so to any job, and one that is busy to a job that outranks it. A preemptible job gives way
  // to a higher priority.

  // Whether a busy holder gives way to a job, in place of those rules.
  using Precedence = std::function<bool(Rank holder, Rank job)>;
  void set_precedence(Precedence precedence) { precedence_ = std::move(precedence); }
  // It does not give way before then.
  void protect(WorkId job, Time until);

  // What a call has held stays booked as `process`, for the next call like it.
  void keep_warm(WorkId job, WorkId process, Time now);
  void set_idle(WorkId job, bool is_idle);
  void ask_to_leave(WorkId holder);
  [[nodiscard]] bool is_asked_to_leave(WorkId job) const;
  // Those on `paused` devices, and the warm ones whose time is up. All if the queue is paused.
  void dismiss_idle(const DeviceSet& paused, Time now);
  void make_room_for_kernels(const KernelAccess& access);
  [[nodiscard]] std::optional<Time> next_deadline() const;

  void set_usage(DeviceIndex device, const DeviceUsage& usage) {
    bookings_[device].set_usage(usage);
  }
  void set_distances(Distances distances) { distances_ = std::move(distances); }

  void set_near_cpus(NearCpus near) { host_.set_near_cpus(std::move(near)); }
  // Commands that are held keep their places but do not start.
  enum class Hold : std::uint8_t { none, commands_for_devices, all_commands };
  // `waiters` are running commands that wait for other jobs.
  void place(KernelAccess& access, Hold hold, const std::set<WorkId>& waiters, Time now);
  void bar_kernels(KernelAccess& access) const;

  [[nodiscard]] bool has_commands_for_devices() const { return !lines_.empty(); }
  // Whether as many commands without a device run at that depth as may.
  [[nodiscard]] bool are_cores_taken(std::uint32_t depth) const;
  [[nodiscard]] const DeviceBooking& booking(DeviceIndex device) const { return bookings_[device]; }
  [[nodiscard]] const HostBooking& host() const { return host_; }
  [[nodiscard]] const SchedulerLimits& limits() const { return limits_; }
  LearnedClaims& claims() { return claims_; }
  [[nodiscard]] const LearnedClaims& claims() const { return claims_; }
  // As the arbiter is to see a running command or a warm process.
  [[nodiscard]] GrantUse use_of(WorkId holder) const;
  // Adds at least the first `most` of the waiting commands.
  void list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const;

  // What is left for others for as long as some commands run.
  struct Room {
    const LearnedClaims* claims = nullptr;
    std::vector<DeviceBooking> devices;
    std::set<std::uint32_t> full_depths;
    HostNeeds host;

    [[nodiscard]] bool admits(const CommandRequest& request) const;
    [[nodiscard]] bool admits(const KernelRequest& request) const;
  };
  [[nodiscard]] Room room_beside(const std::set<WorkId>& running) const;

 private:
  struct Holding {
    std::vector<DeviceIndex> devices;
    std::optional<std::uint64_t> memory;
    std::uint32_t depth = 0;
    Rank rank;
    std::uint64_t process = 0;
    HostBooking::Cpus cpus;
    std::uint64_t ram = 0;
    Time ends_by = Time::max();
    bool preemptible = false;
    bool is_idle = false;
    bool is_asked_to_leave = false;
    std::optional<Time> warm_until;
    // Of a busy process that the arbiter has asked to leave. After that, it is to ask another.
    std::optional<Time> expected_to_leave_by;
    bool is_slow_to_leave = false;
  };

  struct Waiting {
    Rank rank;
    WorkId job;
    CommandRequest request;
    // Of one that needs devices: its line, and its size there.
    const WaitingLine* line = nullptr;
    std::uint64_t claim = 0;

    // A pool's processes arrive in any order, and must not drive each other out.
    [[nodiscard]] Rank rank_to_displace() const {
      return request.gives_way ? Rank{rank.priority, UINT64_MAX} : rank;
    }
  };

  // Who would have to leave a device.
  struct Clearing {
    DeviceIndex device = 0;
    std::vector<WorkId> leavers;
    // How many of them are busy, how many have not been asked yet, and the highest priority.
    std::tuple<int, int, std::int32_t> cost{0, 0, INT32_MIN};
  };

  // Commands without devices. Each depth has cores of its own, so that those that wait for jobs
  // that they have submitted cannot keep them from starting.
  struct Pool {
    std::map<Rank, Waiting> waiting;
    std::uint32_t running = 0;
  };

  // The devices for a command, and whether they are ready for it.
  struct Choice {
    std::vector<DeviceIndex> devices;
    bool ready = false;
    WorkId warm_process;
    GrantBook::Grant* grant = nullptr;
  };
  // What the commands that have been passed over leave to the later ones, in one decision.
  struct Round {
    Time now{};
    std::optional<Room> beside_waiters;
    std::uint64_t claimable_ram = 0;
    DeviceSet unclaimed;
    // A claimed device is lent to a command that is sure to have ended by this time.
    std::map<DeviceIndex, Time> lent_until;
    std::map<Rank, HostNeeds> host_claims;
    // In these lines, only a smaller claim than this needs a wish of its own.
    std::map<const WaitingLine*, std::uint64_t> wished_from;
    bool has_cpus = true;
    bool has_ram = true;

    // Gives up the devices that kernel jobs ahead of that rank want. False if it had none of them.
    bool yield_to_kernels(const std::vector<std::optional<Rank>>& demand, Rank rank);

    // What a waiter holds is not claimed: that could keep the jobs that it waits for from starting.
    // Nor is what a suspended job keeps, which that could keep from coming back.
    [[nodiscard]] bool may_claim(const HostNeeds& needs) const {
      return needs.ram <= claimable_ram &&
             (!beside_waiters || fits_within(needs, beside_waiters->host));
    }
  };

  void place_on_devices(Round& round, KernelAccess& access, bool may_start);
  void start_without_devices(Round& round);
  [[nodiscard]] bool is_offered(const Round& round, DeviceIndex device,
                                std::optional<std::uint64_t> memory, Seconds longest) const;
  // The first command that is offered as many devices as it needs.
  [[nodiscard]] std::optional<Waiting> next_with_devices(const Round& round,
                                                         std::optional<Rank> after) const;
  [[nodiscard]] HostNeeds host_room_for(const Round& round, Rank rank) const;
  // Whether it can have its cores and memory now. If not, it claims them.
  bool secure_host(Round& round, const Waiting& next);
  void claim(Round& round, const Waiting& next, const std::vector<DeviceIndex>& devices) const;
  Choice choose(const Waiting& next, std::vector<DeviceIndex> offered);
  void start(const Waiting& next, Choice choice, Time now);

  void unbook(WorkId job);
  // If not, only the devices that the arbiter does not share are left in `offered`.
  [[nodiscard]] bool needs_grant(const Waiting& next, std::vector<DeviceIndex>& offered) const;
  [[nodiscard]] bool is_kept_from(DeviceIndex device, std::optional<std::uint64_t> memory) const;
  [[nodiscard]] std::uint32_t count_alike(const Waiting& first) const;
  // Null if it has none yet. It then wishes for one.
  GrantBook::Grant* secure_grant(Round& round, const Waiting& next,
                                 std::vector<DeviceIndex> offered, KernelAccess& access);
  void heed_arbiter(Time now);

  // The latest time at which that claim will fit the device, going by the time limits of its jobs.
  [[nodiscard]] Time free_by(DeviceIndex device, std::optional<std::uint64_t> memory) const;
  // How much the waiting commands would miss one of `choices` if `request` took it.
  struct Regret {
    std::uint32_t choosier_lines = 0;  // that can use it, and not all of the others
    bool spoils_empty_device = false;
  };
  [[nodiscard]] std::vector<Regret> regrets(const CommandRequest& request,
                                            const std::vector<DeviceIndex>& choices) const;
  [[nodiscard]] bool is_last_of_the_largest(DeviceIndex device) const;
  void sort_best_first(const CommandRequest& request, std::vector<DeviceIndex>& devices) const;

  // 0 unless one waits for such a call, on no other devices than `offered`.
  [[nodiscard]] WorkId find_warm_process(const CommandRequest& request,
                                         const std::vector<DeviceIndex>& offered) const;
  [[nodiscard]] bool gives_way(const Holding& holding, Rank rank) const;
  // Those that give way to `rank` and that `holds` accepts, the least missed first.
  [[nodiscard]] std::vector<WorkId> leavers_for(
      Rank rank, const std::function<bool(const Holding&)>& holds) const;
  [[nodiscard]] std::optional<Clearing> plan_clearing(
      DeviceIndex device, Rank rank, const std::function<bool(const DeviceBooking&)>& fits) const;
  // Carries out the cheapest `count` of the plans, and returns their devices. None if they are
  // fewer.
  std::vector<DeviceIndex> clear(std::vector<Clearing> plans, std::size_t count);
  std::vector<DeviceIndex> make_room(const Waiting& next, const std::vector<DeviceIndex>& offered);
  void make_room_on_cores(const Waiting& next);
  void make_room_on_host(const Waiting& next, HostNeeds room);

  const std::vector<DeviceSpec>& devices_;
  SchedulerLimits limits_;
  TileScheduler& kernels_;
  GrantBook& grants_;
  Decisions& decisions_;
  std::vector<DeviceBooking>& bookings_;
  Distances distances_;
  HostBooking host_{limits_.host};
  std::vector<std::vector<WorkId>> holders_on_;  // each device

  std::map<CommandRequest, WaitingLine> lines_;  // by the request without its sizes
  std::map<std::uint32_t, Pool> pools_;
  std::unordered_map<WorkId, Holding> holdings_;
  std::set<WorkId> giving_way_;
  std::map<WorkId, Time> protected_;  // until they give way again
  std::uint64_t kept_ram_ = 0;
  Precedence precedence_;
  LearnedClaims claims_{devices_};
};

}  // namespace gpuherd
