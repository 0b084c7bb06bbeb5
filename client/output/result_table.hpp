#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// A row for each job: its id, name and state, its sweep's values, its result's members, the
// circumstances in which the jobs differ, and what it has cost.
class ResultTable {
 public:
  // In the order of the columns.
  enum class Role : std::uint8_t { identity, parameter, result, circumstance, cost };

  struct Column {
    std::string name;
    Role role = Role::identity;
    bool has_only_numbers = true;
    std::size_t slot = 0;
    std::size_t filled_rows = 0;  // up to the last that has this column
  };

  struct Cell {
    std::string text;
    bool is_json = false;  // a number, a flag or a list, and not text
    std::optional<double> number;

    [[nodiscard]] bool is_missing() const { return is_json && text.empty(); }
  };

  ResultTable();

  void add(const JobReport& job);

  // With names that differ: a result's "lr" beside a parameter's is "result.lr".
  [[nodiscard]] std::vector<Column> columns() const;
  [[nodiscard]] std::size_t size() const { return rows_.size(); }
  [[nodiscard]] const Cell& cell(std::size_t row, const Column& column) const;
  [[nodiscard]] bool has_left_out_columns() const { return has_left_out_columns_; }

  // The rows by those columns, where "-loss" is from the largest down. Those that lack a value come
  // last. Throws for an unknown name.
  [[nodiscard]] std::vector<std::size_t> sorted_by(const std::vector<std::string>& names) const;

  // An object with a member for each column.
  void write_row(JsonWriter& json, std::size_t row, const std::vector<Column>& columns) const;

 private:
  void put(Role role, const std::string& name, std::string text, bool is_json);
  void put_circumstance(const std::string& name, const std::string& text, bool is_json);
  void put_members(const std::string& prefix, const JsonValue& value);

  std::vector<Column> columns_;  // as they were met
  std::array<std::map<std::string, std::size_t>, 5> slots_;
  std::map<std::string, std::set<std::string>> circumstances_;  // the values of each
  // Only the cells that a row has, by their slots, since jobs of many sweeps share few columns.
  std::vector<std::vector<std::pair<std::size_t, Cell>>> rows_;
  bool has_left_out_columns_ = false;
};

}  // namespace gpuherd
