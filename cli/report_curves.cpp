#include "gpuherd/cli/report_curves.hpp"

#include <cmath>

#include "gpuherd/client/output/live.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostCurves = 500;
constexpr std::size_t kMostPoints = 300;
constexpr std::size_t kMostSeries = 24;

using Point = std::pair<std::size_t, double>;  // with its line

void add_numbers(const std::string& name, const JsonValue& value, std::size_t line,
                 std::map<std::string, std::vector<Point>>& numbers) {
  for (const JsonValue& member : value.items) {
    if (value.kind == JsonValue::Kind::object)
      add_numbers(name.empty() ? member.key : name + "." + member.key, member, line, numbers);
  }
  const std::optional<double> number =
      value.kind == JsonValue::Kind::number ? parse_number(value.text) : std::nullopt;
  if (number && std::isfinite(*number) && (numbers.size() < kMostSeries || numbers.contains(name)))
    numbers[name.empty() ? "result" : name].emplace_back(line, *number);
}

}  // namespace

void ReportCurves::add(std::size_t row, const JobReport& job) {
  if (curves_.size() == kMostCurves) return;
  const std::vector<std::string> lines = curve_of(job);
  if (lines.size() < 2) return;
  std::map<std::string, std::vector<Point>> numbers;
  for (std::size_t line = 0; line < lines.size(); ++line)
    add_numbers("", JsonDocument("a result", lines[line], JsonDocument::NonFinite::allowed).root(),
                line, numbers);

  // Each member is thinned out by itself, since some are written only once an epoch.
  std::map<std::size_t, std::size_t> kept;
  for (const auto& [name, points] : numbers) {
    const std::size_t stride = (points.size() + kMostPoints - 1) / kMostPoints;
    for (std::size_t at = 0; at < points.size(); at += stride) kept[points[at].first];
    kept[points.back().first];
  }
  Series& series = curves_.emplace_back(row, Series()).second;
  std::vector<std::optional<double>>& line_numbers = series["line"];
  for (auto& [line, position] : kept) {
    position = line_numbers.size();
    line_numbers.emplace_back(line + 1);
  }
  for (const auto& [name, points] : numbers) {
    std::vector<std::optional<double>>& values = series[name] =
        std::vector<std::optional<double>>(kept.size());
    for (const auto& [line, value] : points) {
      if (const auto position = kept.find(line); position != kept.end())
        values[position->second] = value;
    }
  }
}

void ReportCurves::write(JsonWriter& json) const {
  json.list([&] {
    for (const auto& curve : curves_) {
      json.object([&] {
        json.member("row", curve.first);
        json.key("series").object([&] {
          for (const auto& [name, values] : curve.second) json.member(name, values);
        });
      });
    }
  });
}

}  // namespace gpuherd
