#include "gpuherd/dispatcher/store/format_5.hpp"

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/model/jobs/call_checks.hpp"
#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {
namespace {

constexpr const char* kMarkReplaced = R"sql(
  CREATE TEMP TABLE latest (work INTEGER PRIMARY KEY, submitted_at INTEGER);
  INSERT INTO latest SELECT work, max(submitted_at) FROM jobs WHERE work != 0 GROUP BY work;
  UPDATE jobs SET replaced = 1 WHERE state >= 2 AND max(submitted_at, finished_at) <
    (SELECT submitted_at FROM latest WHERE latest.work = jobs.work);
  DROP TABLE latest;
)sql";

std::optional<JobSpec> stored_spec(Database& database, JobId job) try {
  Rows row = database.query("SELECT spec FROM specs WHERE id = ?", job);
  row.next();
  return decode<JobSpec>(row.bytes(0));
} catch (const DecodeError&) {
  return std::nullopt;  // The job says so when it is looked at.
}

// A command without a name was called after its first word, even if that was TOKEN=secret.
void rename_if_private(Database& database, JobId id, JobSpec& job, const CommandWork& work) {
  const std::string& start =
      work.shell || (work.arguments.size() == 3 && work.arguments[0] == "/bin/sh")
          ? work.arguments.back()
          : work.arguments.at(0);
  const std::string first_word = split(trim(start), ' ').front();
  if (first_word.find('=') == std::string::npos) return;
  const std::string old_name = shortened(file_name_of(first_word), kLongestDefaultName);
  if (old_name.empty() || (job.name != old_name && !job.name.starts_with(old_name + "["))) return;

  const std::string name = default_name_of_text(start);
  job.name.replace(0, old_name.size(), name);
  const JobId group{database.number("SELECT in_group FROM jobs WHERE id = ?", id)};
  database.run("UPDATE jobs SET name = ? WHERE id = ?", job.name, id);
  database.run("UPDATE groups SET name = ? WHERE id = ?", name, group);
  database.run("UPDATE failed_groups SET name = ? WHERE name = ? AND id = ?", name, old_name,
               group);
}

// A command string had the words of its shell before it.
void store_text_alone(CommandWork& work) {
  // Its braces were not expanded when it was submitted, and must not be now.
  const bool keeps_braces =
      work.uses_default_shell() && !ShellText(work.text()).dictionary().empty();
  work.set_text(work.text(), keeps_braces ? "bash -o pipefail +B" : *work.shell);
}

// Every grid was rounded up to whole blocks, and a raw file without a "dtype" was float32.
void spell_out_defaults(KernelWork& work) {
  const auto give_block = [](Geometry& geometry) {
    if (geometry.has_grid() && geometry.block.empty()) geometry.block = usual_block(geometry.grid);
  };
  give_block(work.geometry);
  for (Step& step : work.steps ? std::span(work.steps->steps) : std::span<Step>()) {
    if (auto* call = std::get_if<KernelCall>(&step)) give_block(call->geometry);
  }
  for (Argument& argument : work.arguments) {
    if (auto* file = std::get_if<FileArray>(&argument))
      file->raw_dtype = file->dtype.value_or(Dtype::float32);
  }
}

}  // namespace

void convert_jobs_of_format_5(Database& database) {
  for (JobId id; (id.value = database.number("SELECT min(id) FROM specs WHERE id > ?", id)) != 0;) {
    std::optional<JobSpec> job = stored_spec(database, id);
    if (!job) continue;
    const std::string before = encode(*job);
    if (auto* work = std::get_if<KernelWork>(&job->work)) spell_out_defaults(*work);
    if (auto* work = std::get_if<CommandWork>(&job->work); work != nullptr && !work->call) {
      rename_if_private(database, id, *job, *work);
      if (work->shell) store_text_alone(*work);
    }
    if (const std::string after = encode(*job); after != before)
      database.run("UPDATE specs SET spec = ? WHERE id = ?", after, id);
    database.run("UPDATE jobs SET work = ? WHERE id = ?", work_key(*job), id);
  }
  database.run_script(kMarkReplaced);
}

}  // namespace gpuherd
