#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/shell/shell_context.hpp"
#include "gpuherd/jobfile/axis.hpp"
#include "gpuherd/model/jobs/parameter.hpp"

namespace gpuherd {

// Every combination of the rows of some axes. The last axis varies fastest.
class Sweep {
 public:
  using Axes = std::vector<std::shared_ptr<const Axis>>;

  // Without axes it has one job, and nothing to fill in.
  Sweep() = default;
  // Throws if they clash, or if a table lacks what the job uses.
  Sweep(Axes axes, const AxisUse& use);

  [[nodiscard]] bool has(const std::string& name) const { return positions_.contains(name); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  // "lr=0.1,seed=3", without the columns that the job does not use.
  [[nodiscard]] std::string label(std::uint64_t combination) const;
  [[nodiscard]] std::vector<Parameter> parameters(std::uint64_t combination) const;

  // A copy of `job` with every placeholder replaced. A string that is nothing but a placeholder
  // takes the value's type, and the values in a shell command are quoted.
  [[nodiscard]] JsonValue fill(const JsonValue& job, std::uint64_t combination) const;

  // Adds the values to the "kwargs" of a call, apart from empty cells and the names that it has.
  void pass_as_keywords(JsonValue& job, std::uint64_t combination) const;

 private:
  struct Column {
    const Axis* axis = nullptr;
    std::size_t position = 0;
    std::uint64_t stride = 1;
    bool is_in_label = true;

    [[nodiscard]] const std::string& name() const { return axis->names[position]; }
    [[nodiscard]] std::uint64_t row(std::uint64_t combination) const {
      return combination / stride % axis->size;
    }
    [[nodiscard]] JsonValue value(std::uint64_t combination) const {
      return axis->value(row(combination), position);
    }
  };

  // Where a string stands.
  struct Setting {
    std::optional<ShellContext> shell;
    bool is_in_list = false;  // as a word of a command
    bool takes_null = false;  // for an empty cell
  };

  void check_names_against_table(const AxisUse& use) const;
  void check_use_of(const Column& column, const AxisUse& use);
  void fill_words(JsonValue& command, std::uint64_t combination) const;
  void fill_value(JsonValue& value, std::uint64_t combination, Setting setting) const;

  Axes axes_;
  std::vector<Column> columns_;
  std::map<std::string, std::size_t, std::less<>> positions_;
  std::uint64_t size_ = 1;
  std::vector<std::string> warnings_;
};

}  // namespace gpuherd
