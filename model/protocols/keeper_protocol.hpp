// What the dispatcher and a keeper say to each other. A keeper outlives its dispatcher, so its
// record is stored data that later versions read, and the signals that it takes stay the same.
#pragma once

#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/process_limits.hpp"
#include "gpuherd/common/wire/helper_descriptors.hpp"
#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/jobs/input_stamps.hpp"
#include "gpuherd/model/scheduling/sharing.hpp"

namespace gpuherd {

struct Attempt {
  JobId job;
  std::uint32_t number = 0;

  bool operator==(const Attempt&) const = default;
  static auto fields(auto& self) { return std::tie(self.job, self.number); }
};

struct KeeperRecord;

// The command is then a Python process, which stays after the call.
struct CallOrder {
  std::string function;
  std::string kwargs;
  // The process of the keeper's last call may take this one. The order then has no arguments, and
  // only the variables that differ.
  bool reuses_process = false;
  bool log_may_be_absent = false;  // if it prints nothing
  bool needs_new_process = false;  // of the same kind, since the last may have read stale files

  static auto fields(auto& self) {
    return std::tie(self.function, self.kwargs, self.reuses_process, self.log_may_be_absent,
                    self.needs_new_process);
  }
};

struct SnapshotOrder {
  Code code;
  std::string copies;  // the folder for them
  bool follows_others = false;
  std::optional<WayBack> way_back;

  static auto fields(auto& self) {
    return std::tie(self.code, self.copies, self.follows_others, self.way_back);
  }
};

// A process that has this variable counts as one below the keeper with that pid.
inline constexpr const char* kKeeperVariable = "GPUHERD_KEEPER";

// A container that its engine has to be told to end.
struct ContainerHandle {
  std::string engine;
  std::string name;
  Environment variables;  // by which the engine is found, and finds its containers

  // These two return whether the engine has done it.
  [[nodiscard]] bool signal(const char* signal_name) const;
  bool remove() const;  // NOLINT(modernize-use-nodiscard): it may well have gone
  static auto fields(auto& self) { return std::tie(self.engine, self.name, self.variables); }
};

struct ContainerOrder {
  Image image;
  std::string queue;  // tells it from the containers of other queues
  Environment engine_variables;
  Environment own_variables;  // the job's `env`
  std::vector<std::string> mounts;
  std::vector<std::string> nvidia_cards;  // their UUIDs
  bool has_amd_cards = false;
  bool has_intel_cards = false;
  bool has_own_cpus = false;

  [[nodiscard]] std::string name_for(std::int32_t keeper) const {
    return "gpuherd-" + queue + "-" + std::to_string(keeper);
  }
  static auto fields(auto& self) {
    return std::tie(self.image, self.queue, self.engine_variables, self.own_variables, self.mounts,
                    self.nvidia_cards, self.has_amd_cards, self.has_intel_cards, self.has_own_cpus);
  }
};

// The MPS server that the command's processes are clients of.
struct MpsOrder {
  std::string warden;       // its socket; empty for a job that shares its card with nobody
  std::string pipe_folder;  // without a warden
  bool is_own_server = false;
  std::string card;
  std::optional<std::uint64_t> limit;  // on each process's memory

  static auto fields(auto& self) {
    return std::tie(self.warden, self.pipe_folder, self.is_own_server, self.card, self.limit);
  }
};

struct RunCommand {
  Attempt attempt;
  std::vector<std::string> arguments;
  Environment environment;
  std::string folder;
  std::uint32_t umask = 022;
  std::string log;  // if empty, three descriptors come with the message instead
  std::uint64_t most_log_bytes = 0;
  std::optional<std::chrono::milliseconds> timeout;
  std::chrono::milliseconds kill_grace{};
  ProcessLimits limits;
  bool awaits_leftovers = false;  // the command lasts as long as any of its processes, idle or not
  std::int32_t caller_pid = 0;    // the command is ended when this process ends
  std::string job_key;
  std::vector<std::string> devices;
  std::optional<CallOrder> call;
  bool log_is_users = false;  // so it is only ever added to
  std::string result_file;    // where a command may leave its result
  bool has_terminal = false;  // the three descriptors are one that it is to control
  GrantId grant;              // unless 0, the last descriptor keeps this alive
  std::chrono::milliseconds checkpoint_timeout{};
  bool has_input = false;    // a descriptor for it comes with the message, although it has a log
  bool flushes_log = false;  // before the job counts as done
  JobId shown_id;            // in a batch, not that of the attempt
  NamedFiles named;
  std::string code_store;
  bool needs_master_port = false;
  std::optional<SnapshotOrder> snapshot;
  std::optional<ContainerOrder> container;
  std::vector<std::string> meeting;  // see BatchIdentity
  std::optional<MpsOrder> mps;
  bool shares_watched_card = false;  // so its failure may be the fault of a neighbour

  [[nodiscard]] std::optional<ContainerHandle> handle_for(std::int32_t keeper) const {
    if (!container || !container->image.needs_removal()) return std::nullopt;
    return ContainerHandle{container->image.engine, container->name_for(keeper),
                           container->engine_variables};
  }

  [[nodiscard]] KeeperRecord record_for(std::int32_t keeper, std::chrono::milliseconds now) const;

  static auto fields(auto& self) {
    return std::tie(self.attempt, self.arguments, self.environment, self.folder, self.umask,
                    self.log, self.most_log_bytes, self.timeout, self.kill_grace, self.limits,
                    self.awaits_leftovers, self.caller_pid, self.job_key, self.devices, self.call,
                    self.log_is_users, self.result_file, self.has_terminal, self.grant,
                    self.checkpoint_timeout, self.has_input, self.flushes_log, self.shown_id,
                    self.code_store, self.named, self.needs_master_port, self.snapshot,
                    self.container, self.meeting, self.mps, self.shares_watched_card);
  }
};

// SIGUSR1 to the keeper does the same for whatever it is running.
struct EndCommand {
  Attempt attempt;

  static auto fields(auto& self) { return std::tie(self.attempt); }
};

using KeeperOrder = std::variant<RunCommand, EndCommand>;

// To move a command off its GPU, or back. It is the value of a signal, since a keeper that has been
// adopted has no channel, and the record answers it.
struct MoveOrder {
  std::uint32_t job = 0;
  std::uint16_t attempt = 0;
  std::uint16_t move = 0;  // counted from 1, so the odd ones suspend

  static MoveOrder of(Attempt attempt, std::uint32_t move) {
    return {static_cast<std::uint32_t>(attempt.job.value),
            static_cast<std::uint16_t>(attempt.number), static_cast<std::uint16_t>(move)};
  }
  [[nodiscard]] bool is_to_suspend() const { return move % 2 == 1; }
  bool operator==(const MoveOrder&) const = default;
};
inline constexpr int kMoveSignal = SIGUSR2;
// Of gpuherd-checkpoint, when it has failed before it did anything to the command.
inline constexpr int kExitUntouched = 3;

// Of `gpuherd-monitor look`, when no process below the keeper has work on a GPU.
inline constexpr int kExitIdle = 3;

// Sent once the whole process tree is gone, unless it `stays_warm`. A command that is `not_started`
// is at fault itself; one that is `postponed` found the machine short of something; one that is
// `interrupted` was ended with its keeper, as at a shutdown; one that is `broken` could not be
// brought back to its GPU.
struct CommandEnded {
  enum class Cause : std::uint8_t {
    own_accord,
    cancelled,
    timed_out,
    not_started,
    postponed,
    interrupted,
    broken,
    init_failed
  };

  Attempt attempt;
  Cause cause = Cause::own_accord;
  std::int32_t wait_status = 0;
  std::string problem;  // why it could not start, or what its time limit was
  std::int64_t finished_at = 0;
  std::uint64_t log_bytes = 0;
  std::string output_tail;
  std::vector<std::string> warnings;
  bool stays_warm = false;  // the call's process lives on, until the keeper is told to leave
  std::string result;
  bool log_tells_of_full_gpu = false;
  std::string inputs;                     // see InputStamps
  Isolation isolation = Isolation::none;  // that it needs, since its MPS server was damaged

  // For what went wrong around the command. One that has failed already keeps its own reason.
  void fail_because(std::string why) {
    if (cause != Cause::own_accord || wait_status != 0) return warnings.push_back(std::move(why));
    wait_status = W_EXITCODE(1, 0);
    problem = std::move(why);
  }

  static auto fields(auto& self) {
    return std::tie(self.attempt, self.cause, self.wait_status, self.problem, self.finished_at,
                    self.log_bytes, self.output_tail, self.warnings, self.stays_warm, self.result,
                    self.log_tells_of_full_gpu, self.inputs, self.isolation);
  }
};

// A keeper's latest command, written before it starts and again when it has ended.
struct KeeperRecord {
  std::int32_t keeper_pid = 0;
  Attempt attempt;
  std::optional<CommandEnded> outcome;
  std::chrono::milliseconds started{};  // since the machine booted
  std::string job_key;
  std::vector<std::string> devices;                     // while it holds them
  std::optional<std::chrono::milliseconds> warm_since;  // of a process that an earlier call began
  GrantId grant;
  bool takes_move_orders = false;  // false in the records of 0.1.0, whose keepers that signal kills
  std::uint16_t move = 0;          // the last one that it has dealt with
  std::string move_problem;        // why it could not suspend the command then
  std::chrono::milliseconds time_suspended{};
  std::optional<std::chrono::milliseconds> suspended_since;
  std::optional<ContainerHandle> container;

  [[nodiscard]] std::chrono::milliseconds time_running(std::chrono::milliseconds now) const {
    return suspended_since.value_or(now) - started - time_suspended;
  }

  [[nodiscard]] bool holds_devices() const {
    return keeper_pid != 0 && (!outcome || outcome->stays_warm);
  }

  static auto fields(auto& self) {
    return std::tie(self.keeper_pid, self.attempt, self.outcome, self.started, self.job_key,
                    self.devices, self.warm_since, self.grant, self.takes_move_orders, self.move,
                    self.move_problem, self.time_suspended, self.suspended_since, self.container);
  }
};

inline KeeperRecord RunCommand::record_for(std::int32_t keeper,
                                           std::chrono::milliseconds now) const {
  return {.keeper_pid = keeper,
          .attempt = attempt,
          .started = now,
          .job_key = job_key,
          .devices = devices,
          .grant = grant,
          .takes_move_orders = true,
          .container = handle_for(keeper)};
}

}  // namespace gpuherd
