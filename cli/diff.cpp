#include <map>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/job_request.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/code/code_store.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// What is compared, by its label.
using Facts = std::map<std::string, std::string>;

struct Side {
  std::string title;
  std::optional<Code> code;
  Facts facts;
  std::string folder;
};

Side side_of(Queue& queue, const std::string& name) {
  const JobRanges jobs = queue.select({name});
  if (count_jobs(jobs) != 1)
    fail("\"{}\" stands for {}; name one", name, counted(count_jobs(jobs), "job"));
  Side side;
  queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
    side = {fmt::format("job {}", job.id.value), job.code, {{"command", describe(details.spec)}}};
    side.facts["request"] = join(terms_of(details.spec, {}), "; ");
    for (const Parameter& parameter : job.parameters)
      side.facts["parameter " + parameter.name] = parameter.value;
    const auto* work = std::get_if<CommandWork>(&details.spec.work);
    if (work == nullptr) return;
    if (job.attempts == 0) side.code = work->code;
    side.facts["folder"] = side.folder = work->folder;
    if (work->image) side.facts["image"] = work->image->name + " " + work->image->digest;
    for (const std::string& entry : work->variables.entries)
      side.facts["variable " + entry.substr(0, entry.find('='))] =
          entry.substr(entry.find('=') + 1);
  });
  if (side.code && side.code->id.empty()) side.code.reset();
  return side;
}

struct DifferingFact {
  std::string label;
  std::optional<std::string> one;
  std::optional<std::string> other;
};

std::vector<DifferingFact> differences(Side one, Side other) {
  for (Side* side : {&one, &other}) {
    if (side->code && !side->code->commit.empty()) side->facts["commit"] = side->code->commit;
  }
  std::map<std::string, DifferingFact> all;
  for (const auto& [label, text] : one.facts) all[label].one = text;
  for (const auto& [label, text] : other.facts) all[label].other = text;
  std::vector<DifferingFact> found;
  for (auto& [label, sides] : all) {
    if (sides.one != sides.other) found.push_back({label, sides.one, sides.other});
  }
  return found;
}

void print_json(const std::vector<DifferingFact>& facts,
                const std::vector<CodeStore::Change>& files,
                const std::optional<std::string>& patch) {
  JsonWriter json;
  json.object([&] {
    json.key("differences").object([&] {
      for (const DifferingFact& fact : facts)
        json.member(fact.label, std::vector{fact.one, fact.other});
    });
    json.key("files").list([&] {
      for (const CodeStore::Change& file : files) json.value(file.path);
    });
    json.member("patch", patch);
  });
  print(json.take());
}

void print_patch(const std::string& patch) {
  for (const std::string& line : split(trim(patch), '\n')) {
    Style style = line.starts_with("diff ") ? Style::bold : Style::plain;
    if (line.starts_with('+')) style = Style::green;
    if (line.starts_with('-')) style = Style::red;
    // In a pipe it stays a patch that `git apply` takes.
    if (is_terminal(stdout)) print(styled(printable_lines(line), style, stdout) + '\n');
  }
  if (!is_terminal(stdout)) print(patch);
}

}  // namespace

int diff_command(CommandLine& line) {
  std::vector<std::string> names;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names).json(json).parse();
  if (names.empty() || names.size() > 2)
    fail("name two jobs, or one to compare with its folder as it is now");

  Queue queue = choice.open();
  const CodeStore store(
      code_store_in(queue.record().empty() ? queue.folder().path() : queue.record()));
  const Side one = side_of(queue, names[0]);
  Side other = names.size() == 2 ? side_of(queue, names[1]) : one;
  if (names.size() == 1) {
    if (!one.code)
      fail("{} has no recorded code; only jobs in a git work tree, or with a snapshot, have",
           one.title);
    other.title = "its folder";
    other.code = store.store(one.code->root, store.list(one.code->root), true);
  }
  const std::vector<DifferingFact> facts = differences(one, other);
  std::optional<std::string> patch;
  std::vector<CodeStore::Change> files;
  if (one.code && other.code) {
    patch = store.patch(one.code->id, other.code->id);
    files = store.changes(one.code->id, other.code->id);
  }
  if (json) {
    print_json(facts, files, patch);
    return 0;
  }
  for (const DifferingFact& fact : facts)
    print(printable(fmt::format("{}: {} -> {}", fact.label, fact.one.value_or("(none)"),
                                fact.other.value_or("(none)"))) +
          '\n');
  if (!patch) {
    tell(fmt::format("{} has no recorded code", (one.code ? other : one).title));
  } else if (patch->empty()) {
    print(fmt::format("{} and {} have the same code\n", one.title, other.title));
  } else {
    if (!facts.empty()) print("\n");
    print_patch(*patch);
  }
  return 0;
}

}  // namespace gpuherd
