#include "gpuherd/agent/process/keeper/stage.hpp"

#include <unistd.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/container.hpp"
#include "gpuherd/code/written_code.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

std::string helper_folder() {
  return parent_of(helper_program("gpuherd-call"));
}

// In a build folder they are links.
std::vector<std::string> folders_of_python_helpers() {
  return {helper_folder(), parent_of(real_path(helper_program("gpuherd-call")))};
}

bool is_table(const std::string& path) {
  return path.ends_with(".csv") || path.ends_with(".tsv") || path.ends_with(".jsonl");
}

bool has_file_open(pid_t process, const std::string& under) {
  const std::string descriptors = fmt::format("/proc/{}/fd", process);
  return std::ranges::any_of(list_folder(descriptors), [&](const std::string& number) {
    return read_link(path_under(descriptors, number)).starts_with(under);
  });
}

// Also if it was ended from outside, since `finish` would make that a success.
void fail_for_its_files(CommandEnded& outcome, std::string why) {
  if (outcome.cause == CommandEnded::Cause::cancelled) {
    outcome.cause = CommandEnded::Cause::own_accord;
    outcome.wait_status = 0;
  }
  outcome.fail_because(std::move(why));
}

// gpuherd-meet fills these in. A container passes on only the variables that exist by then.
void prepare_meeting(Environment& variables) {
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT"})
    variables.set(name, "");
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"})
    variables.set(name, variables.get(name).value_or(""));
}

}  // namespace

void Stage::set_up(RunCommand& command) try {
  named_ = {};
  // An earlier attempt may have left a result.
  unlink(command.result_file.c_str());
  const bool is_new = !command.call || !command.call->reuses_process;
  std::vector<std::string> folders{command.folder};
  if (is_new) give_ports(command);
  if (is_new && command.snapshot) enter_copy(command);
  if (copy_) {
    begin_in_copy(command);
    folders = {copy_->manifest().slot, copy_->manifest().code.root};
  }
  if (!command.meeting.empty()) prepare_meeting(command.environment);
  if (is_new && command.container) {
    if (command.call || copy_)
      std::ranges::move(folders_of_python_helpers(), std::back_inserter(folders));
    wrap_in_container(command, std::move(folders));
  }
  if (!command.meeting.empty()) {
    command.meeting.insert(command.meeting.begin(), helper_program("gpuherd-meet"));
    command.arguments.insert(command.arguments.begin(), command.meeting.begin(),
                             command.meeting.end());
  }
  named_ = std::move(command.named);
  at_start_ = stamps_.at_start(named_);
  for (const auto& [number, path] : InputStamps::paths_there(named_, at_start_))
    watch_.watch(number, path);
  code_store_ = command.code_store;
} catch (const StartFailure&) {
  throw;
} catch (const Error& error) {
  throw StartFailure(fmt::format("cannot be set up: {}", error.what()), EINVAL);
}

void Stage::give_ports(RunCommand& command) {
  if (const std::uint16_t port = port_.take(); port != 0)
    command.environment.set("GPUHERD_PORT", std::to_string(port));
  if (const std::uint16_t port = command.needs_master_port ? master_port_.take() : 0; port != 0) {
    // torchrun reads the second, and sets the first for its ranks.
    for (const char* name : {"MASTER_PORT", "PET_MASTER_PORT"})
      command.environment.set(name, std::to_string(port));
  }
}

void Stage::enter_copy(RunCommand& command) {
  const SnapshotOrder& order = *command.snapshot;
  umask(command.umask);
  FrozenCopy& copy =
      copy_.emplace(real_path(order.copies), command.code_store, order.code, command.folder);
  if (order.way_back) copy.enclose_project();
  const std::string prefix = copy.manifest().prefix();
  for (std::string& word : command.arguments) word = copy.with_own_paths(word);
  command.folder = prefix + real_path(command.folder);

  const std::string site = helper_folder() + "/python/snapshot_site";
  const auto adapt = [&](Environment& variables) {
    for (std::string& entry : variables.entries) {
      if (entry.starts_with("GPUHERD_SCRIPT=") ||
          (!entry.starts_with("GPUHERD_") && !entry.starts_with("HOME=")))
        entry = copy.with_own_paths(entry);
    }
    const std::string path = variables.get("PYTHONPATH").value_or("");
    variables.set("PYTHONPATH", path.empty() ? site : fmt::format("{}:{}", site, path));
    variables.set("GPUHERD_PROJECT", order.code.root);
    variables.set("GPUHERD_SNAPSHOT", prefix + order.code.root);
    variables.set("PWD", command.folder);
  };
  adapt(command.environment);
  if (command.container) adapt(command.container->own_variables);
}

void Stage::begin_in_copy(RunCommand& command) {
  const SnapshotOrder& order = *command.snapshot;
  copy_->begin(command.shown_id.value, order.follows_others);
  if (order.way_back) stand_ins_.emplace(copy_->manifest(), *order.way_back);
  if (command.call) command.call->kwargs = copy_->with_own_paths(command.call->kwargs);
  for (std::string& path : command.named.paths) {
    if (std::string own = copy_->path_for(path); stand_ins_ || !file_exists(own + "/."))
      path = std::move(own);
  }
  command.named.folder = copy_->path_for(command.named.folder);
}

bool Stage::needs_process_to_end(pid_t process) const try {
  if (!copy_) return false;
  const Outputs outputs = copy_->outputs();
  return outputs.has_touched_code() ||
         (stand_ins_ ? has_file_open(process, copy_->manifest().prefix())
                     : !outputs.can_be_renamed());
} catch (const std::exception&) {
  return true;
}

void Stage::note_changes() {
  for (const FileWatch::Change& change : watch_.take_changes()) {
    if (change.was_read && may_be_edited(change.path))
      at_start_[change.number].may_be_edited = true;
    // Whoever has changed a table or an array, it is data, which a snapshot has live.
    const bool is_output = !change.was_read || is_table(change.path) || !may_be_edited(change.path);
    if (is_output && !copy_) note_overwritten(code_store_, change.path);
  }
}

void Stage::take_down(CommandEnded& outcome) {
  note_changes();
  if (copy_) {
    hand_back_outputs(outcome);
  } else {
    stamp(outcome);
  }
}

void Stage::stamp(CommandEnded& outcome) {
  if (!named_.shell.empty()) outcome.inputs = stamps_.at_end(std::exchange(named_, {}), at_start_);
}

void Stage::fill_outbox(CommandEnded& outcome) {
  const StandIns stand_ins = *std::exchange(stand_ins_, {});
  const Outbox outbox(stand_ins.outbox(), copy_->manifest().code.root);
  stamp(outcome);
  const std::string missed = settle_stand_ins(stand_ins, outbox);
  if (!missed.empty())
    fail_for_its_files(
        outcome,
        fmt::format("has read or moved {}, which is only a stand-in for data that {} does not have",
                    missed, host_name()));
  if (missed.empty() && outcome.output_tail.find("Permission denied") != std::string::npos &&
      !stand_ins.example().empty())
    outcome.warnings.push_back(
        fmt::format("could not read data such as {}, which is not copied to {}",
                    stand_ins.example(), host_name()));
  std::ranges::move(copy_->outputs().hand_to(outbox), std::back_inserter(outcome.warnings));
}

void Stage::hand_back_outputs(CommandEnded& outcome) {
  const std::string prefix = copy_->manifest().prefix();
  outcome.result = without_prefix(std::move(outcome.result), prefix);
  outcome.output_tail = without_prefix(std::move(outcome.output_tail), prefix);
  try {
    Outputs outputs = copy_->outputs();
    if (stand_ins_) {
      fill_outbox(outcome);
    } else {
      std::ranges::move(outputs.hand_back(), std::back_inserter(outcome.warnings));
      // What the job has written is in the project now.
      for (auto& [number, file] : at_start_) {
        if (!file_exists(file.path)) file.path = without_prefix(std::move(file.path), prefix);
      }
      stamp(outcome);
      if (!outputs.renames().empty()) outcome.inputs = InputStamps::kUnsettled;
      outputs.renames().apply_to(outcome.result);
      if (!outputs.problem().empty()) fail_for_its_files(outcome, outputs.problem());
    }
    if (outcome.stays_warm) return;
    copy_->release(!outputs.has_touched_code());
  } catch (const std::exception& error) {
    fail_for_its_files(
        outcome, fmt::format("{}; what it has written is still in {}", shortened(error.what(), 300),
                             prefix + copy_->manifest().code.root));
    if (outcome.stays_warm) return;
  }
  copy_.reset();
}

}  // namespace gpuherd
