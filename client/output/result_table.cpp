#include "gpuherd/client/output/result_table.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>

#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/hosts.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;
using Cell = ResultTable::Cell;

// By Role, for a name that is taken.
constexpr std::array kPrefixes{"", "parameters.", "result.", "job.", ""};

// Side by side in memory, unlike the cells.
struct SortKey {
  std::optional<double> number;
  const char* text = nullptr;  // null for an empty cell
  std::size_t row = 0;
};

// Numbers come before text.
std::partial_ordering compare(const SortKey& one, const SortKey& other) {
  if (one.number && other.number) return *one.number <=> *other.number;
  if (one.number || other.number) return other.number.has_value() <=> one.number.has_value();
  return strverscmp(one.text, other.text) <=> 0;
}

}  // namespace

ResultTable::ResultTable()
    : columns_{{"id", Role::identity, true, 0},
               {"name", Role::identity, false, 1},
               {"state", Role::identity, false, 2},
               {"seconds", Role::cost, true, 3},
               {"peak_memory_bytes", Role::cost, true, 4}} {
  for (const Column& column : columns_)
    slots_.at(static_cast<std::size_t>(column.role))[column.name] = column.slot;
}

void ResultTable::put(Role role, const std::string& name, std::string text, bool is_json) {
  std::map<std::string, std::size_t>& slots = slots_.at(static_cast<std::size_t>(role));
  if (slots.size() == kMaxColumns && !slots.contains(name)) {
    has_left_out_columns_ = true;
    return;
  }
  const auto [slot, is_new] = slots.try_emplace(name, columns_.size());
  if (is_new) columns_.push_back({name, role, true, slot->second});
  // As when a result has both "val.acc" and "val": {"acc"}.
  if (!is_new && role == Role::result && columns_[slot->second].filled_rows == rows_.size())
    return put(role, "result." + name, std::move(text), is_json);
  columns_[slot->second].filled_rows = rows_.size();
  if (is_json && (text.empty() || text == "null")) return;

  // A parameter such as .5 or 007 is text to JSON, but is sorted and plotted as the number.
  std::optional<double> number =
      is_json || role == Role::parameter ? parse_number(text) : std::nullopt;
  if (is_json && !number) number = parse_non_finite(text);
  if (!number) columns_[slot->second].has_only_numbers = false;
  rows_.back().emplace_back(slot->second, Cell{std::move(text), is_json, number});
}

void ResultTable::put_circumstance(const std::string& name, const std::string& text, bool is_json) {
  circumstances_[name].insert(text);
  put(Role::circumstance, name, text, is_json);
}

void ResultTable::put_members(const std::string& prefix, const JsonValue& value) {
  if (value.kind == Kind::object) {
    for (const JsonValue& member : value.items)
      put_members(prefix.empty() ? member.key : prefix + "." + member.key, member);
  } else if (value.kind != Kind::null || !prefix.empty()) {
    const bool is_text = value.kind == Kind::string;
    put(Role::result, prefix.empty() ? "result" : prefix, is_text ? value.text : json_text(value),
        !is_text);
  }
}

void ResultTable::add(const JobReport& job) {
  rows_.emplace_back();
  put(Role::identity, "id", std::to_string(job.id.value), true);
  put(Role::identity, "name", job.name, false);
  put(Role::identity, "state", name_of(job.state), false);
  if (const std::optional<double> seconds = run_seconds(job))
    put(Role::cost, "seconds", fmt::format("{:.3f}", *seconds), true);
  if (job.peak_memory) put(Role::cost, "peak_memory_bytes", std::to_string(*job.peak_memory), true);
  if (job.code && !job.code->id.empty()) put_circumstance("code", job.code->short_id(), false);
  if (job.attempts > 0)
    put_circumstance("host", job.host.empty() ? std::string(kLocalHost) : job.host, false);
  if (job.state == JobState::succeeded)
    put_circumstance("finished_early", job.finished_early ? "true" : "false", true);
  for (const Parameter& parameter : job.parameters)
    put(Role::parameter, parameter.name, parameter.value, parameter.is_json);
  try {
    if (!job.result.empty())
      put_members("",
                  JsonDocument("the result", job.result, JsonDocument::NonFinite::allowed).root());
  } catch (const Error&) {
    // JSON allows what has no place in a table, such as a key that is repeated.
    put(Role::result, "result", job.result, false);
  }
  std::ranges::stable_sort(rows_.back(), {}, [](const auto& cell) { return cell.first; });
  rows_.back().shrink_to_fit();
}

std::vector<ResultTable::Column> ResultTable::columns() const {
  std::vector<Column> columns = columns_;
  std::erase_if(columns, [&](const Column& column) {
    return column.role == Role::circumstance && circumstances_.at(column.name).size() == 1;
  });
  std::set<std::string> taken;
  std::ranges::stable_sort(columns, {}, [](const Column& column) {
    return column.role == Role::cost ? Role::identity : column.role;
  });
  for (Column& column : columns) {
    while (!taken.insert(column.name).second)
      column.name.insert(0, kPrefixes.at(static_cast<std::size_t>(column.role)));
  }
  std::ranges::stable_sort(columns, {}, &Column::role);
  return columns;
}

const Cell& ResultTable::cell(std::size_t row, const Column& column) const {
  static const Cell missing{.is_json = true};
  const auto found = std::ranges::lower_bound(rows_[row], column.slot, {},
                                              [](const auto& cell) { return cell.first; });
  return found != rows_[row].end() && found->first == column.slot ? found->second : missing;
}

std::vector<std::size_t> ResultTable::sorted_by(const std::vector<std::string>& names) const {
  const std::vector<Column> all = columns();
  std::vector<std::size_t> order(rows_.size());
  std::iota(order.begin(), order.end(), 0);
  for (const std::string& given : std::views::reverse(names)) {
    const bool descends =
        given.starts_with('-') && std::ranges::count(all, given, &Column::name) == 0;
    const std::string name = given.substr(descends ? 1 : 0);
    auto column = std::ranges::find(all, name, &Column::name);
    if (column == all.end() && name == "peak memory")
      column = std::ranges::find(all, "peak_memory_bytes", &Column::name);
    if (column == all.end()) {
      std::vector<std::string> known(all.size());
      std::ranges::transform(all, known.begin(), &Column::name);
      fail("there is no column \"{}\" to sort by{}", name, suggest(name, known));
    }
    std::vector<SortKey> keys;
    keys.reserve(order.size());
    for (const std::size_t row : order) {
      const Cell& value = cell(row, *column);
      const bool comes_last = value.is_missing() || std::isnan(value.number.value_or(0));
      keys.push_back({value.number, comes_last ? nullptr : value.text.c_str(), row});
    }
    std::ranges::stable_sort(keys, [&](const SortKey& one, const SortKey& other) {
      if (one.text == nullptr || other.text == nullptr) return one.text != nullptr;
      return descends ? std::is_gt(compare(one, other)) : std::is_lt(compare(one, other));
    });
    std::ranges::transform(keys, order.begin(), &SortKey::row);
  }
  return order;
}

void ResultTable::write_row(JsonWriter& json, std::size_t row,
                            const std::vector<Column>& columns) const {
  json.object([&] {
    for (const Column& column : columns) {
      const Cell& value = cell(row, column);
      value.is_json ? json.key(column.name).embed(value.text)
                    : json.member(column.name, value.text);
    }
  });
}

}  // namespace gpuherd
