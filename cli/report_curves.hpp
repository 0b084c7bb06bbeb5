#pragma once

#include <map>

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// The curves of a report's jobs, thinned out so that the page stays small.
class ReportCurves {
 public:
  void add(std::size_t row, const JobReport& job);
  void write(JsonWriter& json) const;

 private:
  // By the name of a result's member, with a value for each point that is kept.
  using Series = std::map<std::string, std::vector<std::optional<double>>>;

  std::vector<std::pair<std::size_t, Series>> curves_;
};

}  // namespace gpuherd
