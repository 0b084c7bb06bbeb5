#include "gpuherd/client/output/job_request.hpp"

#include <map>

#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {
namespace {

std::string summary_of(const JobKey& key, const KeyValue& value) {
  const Overloaded spell{[](std::monostate /*null*/) { return std::string("none"); },
                         [](bool flag) { return fmt::format("{}", flag); },
                         [](std::int64_t count) { return std::to_string(count); },
                         [](std::uint64_t bytes) { return format_size(bytes); },
                         [](std::chrono::milliseconds time) { return format_duration(time); },
                         [](const std::string& text) { return text; },
                         [](const std::vector<std::string>& words) { return join(words, ","); },
                         [](const EndHook& hook) { return hook.command; }};
  const std::string text = std::visit(spell, value);
  return fmt::format(fmt::runtime(key.summary), fmt::arg("key", key.name), fmt::arg("value", text),
                     fmt::arg("s", text == "1" ? "" : "s"));
}

// Of several values for one name, the last counts.
void write_variables(JsonWriter& json, const std::vector<std::string>& entries) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : entries)
    variables[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  json.object([&] {
    for (const auto& [name, value] : variables) json.member(name, value);
  });
}

void write_key(JsonWriter& json, const JobKey& key, const KeyValue& value) {
  std::string name(key.name);
  if (key.type.form == KeyType::Form::size) name += "_bytes";
  if (key.type.form == KeyType::Form::duration) name += "_seconds";
  json.key(name);
  const Overloaded write{[&](std::monostate /*null*/) { json.embed("null"); },
                         [&](bool flag) { json.value(flag); },
                         [&](std::integral auto number) {
                           const bool is_none =
                               number == 0 && key.unset_by == JobKey::UnsetBy::null_or_none;
                           json.value(is_none ? std::nullopt : std::optional(number));
                         },
                         [&](std::chrono::milliseconds time) {
                           json.value(std::chrono::duration<double>(time).count());
                         },
                         [&](const std::string& text) { json.value(unless_empty(text)); },
                         [&](const std::vector<std::string>& words) {
                           if (key.type.form == KeyType::Form::variables)
                             return write_variables(json, words);
                           json.value(words);
                         },
                         [&](const EndHook& hook) { json.value(unless_empty(hook.command)); }};
  std::visit(write, value);
}

void write_use(JsonWriter& json, Role role, const ArrayUse& use) {
  if (use.halo != 0) json.member("halo", use.halo);
  if (use.rows_per_block != 0) json.member("rows_per_block", use.rows_per_block);
  if (use.wrap) json.member("wrap", true);
  if (use.first_row) json.member("first_row", *use.first_row);
  if (use.axis != 0) json.member("axis", use.axis);
  if (role == Role::reduce) json.member("op", name_of(use.op));
  if (use.start) json.member("start", static_cast<double>(use.start->value()));
}

// For a KernelWork, or the KernelCall of a step. `names` are those of the steps' arrays.
void write_call(JsonWriter& json, const auto& call, const std::vector<std::string>& names) {
  const Overloaded write{
      [&](const FileArray& file) {
        json.member(name_of(file.role), unless_empty(file.path));
        if (file.dtype) json.member("dtype", name_of(*file.dtype));
        if (file.shape) json.member("shape", *file.shape);
        if (file.offset) json.member("offset", *file.offset);
        if (file.like) json.member("like", names.at(*file.like));
        if (!file.to.empty()) json.member("to", file.to);
        write_use(json, file.role, file.use);
      },
      [&](const BoundArray& named) {
        json.member(name_of(named.role), names.at(named.share.value));
        if (named.rows != 0)
          json.member("shape",
                      named.shape.empty() ? Shape{named.rows, named.row_elements} : named.shape);
        write_use(json, named.role, named.use);
      },
      [&](const Sequence& sequence) {
        json.member("count", sequence.count);
        json.member("dtype", name_of(sequence.dtype));
      },
      [&](const Scalar& scalar) {
        json.member("dtype", name_of(scalar.dtype));
        json.member("bits", scalar.bits);
        const std::vector<std::uint8_t> bytes(scalar.wide.begin(), scalar.wide.end());
        if (!bytes.empty()) json.member("bytes", Shape(bytes.begin(), bytes.end()));
        if (scalar.is_step) json.member("step", true);
      },
      [&](const LocalMemory& local) { json.member("local", local.bytes); },
  };
  json.member("kernel", unless_empty(call.kernel));
  json.key("args").list([&] {
    for (std::uint32_t i = 0; i < call.arguments.size(); ++i) {
      json.object([&] {
        const auto constant = std::ranges::find(call.constants, i, &Constant::position);
        if (constant != call.constants.end()) json.member("constant", constant->name);
        std::visit(write, call.arguments[i]);
      });
    }
  });
  const Geometry& geometry = call.geometry;
  if (geometry.has_grid()) json.member("grid", geometry.grid);
  if (!geometry.block.empty()) json.member("block", geometry.block);
  if (geometry.rows_per_block != 0) json.member("rows_per_block", geometry.rows_per_block);
  if (geometry.shared_bytes != 0) json.member("shared_bytes", geometry.shared_bytes);
  if (geometry.split != Split::unstated) json.member("split", geometry.split == Split::yes);
}

void write_kernel_work(JsonWriter& json, const KernelWork& work) {
  write_call(json, work, work.steps ? work.steps->names : std::vector<std::string>());
  if (work.verify) json.member("verify", true);
  if (!work.steps) return;
  const StepList& list = *work.steps;
  const Overloaded write{[&](const KernelCall& call) { write_call(json, call, list.names); },
                         [&](const Swap& swap) {
                           json.member("swap",
                                       std::vector{list.names[swap.one], list.names[swap.other]});
                         }};
  json.member("arrays", list.names);
  json.key("steps").list([&] {
    for (const Step& step : list.steps) json.object([&] { std::visit(write, step); });
  });
  json.member("repeat", list.repeat);
  if (!list.until) return;
  json.key("until").object([&, until = *list.until] {
    json.member("array", list.names[until.array]);
    json.member("below", until.below());
  });
}

void write_program(JsonWriter& json, const CommandWork& work) {
  if (!work.call) return json.member("command", work.words());
  json.member("call", work.call->function);
  json.key("kwargs").embed(work.call->kwargs);
}

}  // namespace

std::vector<std::string> terms_of(const JobSpec& job, const SweepTerms& sweep) {
  static const JobSpec plain_call{
      .work = CommandWork{.arguments = {kDefaultPython}, .call = PythonCall{}}};
  static const JobSpec plain_kernel;
  const auto* command = std::get_if<CommandWork>(&job.work);
  const JobSpec& defaults = command != nullptr ? plain_call : plain_kernel;
  std::vector<std::string> terms;
  for (const JobKey& key : job_keys()) {
    if (!key.is_term() || key.summary.empty() || !key.applies_to.has(sort_of(job))) continue;
    const KeyValue value = key.member.get(job, sweep);
    if (value != key.member.get(defaults, {})) terms.push_back(summary_of(key, value));
    if (command != nullptr && command->learns_memory && key.name == "memory")
      terms.emplace_back("memory auto");
  }
  return terms;
}

void write_request_members(JsonWriter& json, const JobSpec& job, const SweepTerms& sweep) {
  json.member("name", job.name);
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    write_program(json, *command);
    json.member("memory_auto", command->learns_memory);
  } else {
    write_kernel_work(json, std::get<KernelWork>(job.work));
  }
  for (const JobKey& key : job_keys()) {
    if (key.is_term() && key.applies_to.has(sort_of(job)))
      write_key(json, key, key.member.get(job, sweep));
  }
  json.member("on_sweep_end", unless_empty(sweep.on_end.command));
  write_parameters(json, job.parameters);
}

}  // namespace gpuherd
