#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

// What the job that an axis is read for will do with it.
struct AxisUse {
  std::set<std::string> placeholders;
  bool is_for_call = false;     // which gets all values, and they may be any JSON
  bool runs_elsewhere = false;  // than in the folder where the axis's paths start

  [[nodiscard]] bool takes(const std::string& name) const {
    return is_for_call || placeholders.contains(name);
  }
};

// One direction of a sweep: a name with its values, or the columns of a table with their rows.
struct Axis {
  enum class Source : std::uint8_t { list, glob, table };

  Source source = Source::list;
  std::vector<std::string> names;
  // Row by row, each with its text. An empty cell of a table is null, and has none.
  std::vector<JsonValue> cells;
  // Without cells, a range.
  std::int64_t from = 0;
  std::int64_t step = 1;
  std::uint64_t size = 0;
  std::vector<std::string> warnings;
  // Of a table that has lines.
  std::string file;
  std::vector<std::size_t> lines;

  std::set<std::size_t> respelled;  // columns whose TRUE or .5 a call gets as true or 0.5

  [[nodiscard]] JsonValue value(std::uint64_t row, std::size_t column) const;
  [[nodiscard]] JsonValue argument(std::uint64_t row, std::size_t column) const;
  // "runs.csv:3", or "row 2".
  [[nodiscard]] std::string place_of(std::uint64_t row) const;
  // For a column of plain text. Its values count as numbers only if all are, so that one of names
  // such as 007 and 12 stays text. Throws if a call would get a number as text for any other
  // reason.
  void recognize_values(std::size_t column, const AxisUse& use);
};

// Those of the keys "each", "glob" and "sweep", in that order.
std::vector<Axis> read_axes(const JsonValue& job, const std::string& folder, const AxisUse& use);

bool is_axis_key(const std::string& key);

}  // namespace gpuherd
