#include "gpuherd/jobfile/csv_records.hpp"

#include <csv.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

struct Collector {
  std::vector<CsvRecord> records;
  std::vector<std::string> cells;
  std::size_t line = 0;
  std::size_t first_line = 1;  // of the record that is being read
  std::size_t all_cells = 0;

  static void on_cell(void* bytes, std::size_t size, void* collector) {
    auto& self = *static_cast<Collector*>(collector);
    if (++self.all_cells <= kMaxJsonValues)
      self.cells.emplace_back(std::string_view(static_cast<const char*>(bytes), size));
  }

  static void on_record(int /*terminator*/, void* collector) {
    auto& self = *static_cast<Collector*>(collector);
    CsvRecord record{self.line, std::exchange(self.cells, {})};
    if (record.filled_width() > 0) self.records.push_back(std::move(record));
    self.first_line = self.line + 1;
  }
};

}  // namespace

std::size_t CsvRecord::filled_width() const {
  return cells.rend() - std::ranges::find_if(cells.rbegin(), cells.rend(),
                                             [](const std::string& cell) { return !cell.empty(); });
}

CsvRecords parse_csv(std::string_view text, const CsvDialect& dialect, std::size_t most) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | (dialect.is_strict ? CSV_STRICT | CSV_STRICT_FINI : 0));
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, dialect.delimiter);
  csv_set_quote(&parser, dialect.quote);
  // Its buffer grows by this much at a time.
  csv_set_blk_size(&parser, kMiB);

  Collector found;
  bool is_sound = true;
  while (is_sound && !text.empty() && found.records.size() < most) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    ++found.line;
    is_sound = csv_parse(&parser, line.data(), line.size(), Collector::on_cell,
                         Collector::on_record, &found) == line.size();
    if (found.all_cells > kMaxJsonValues)
      fail("a table has at most {} cells", with_commas(kMaxJsonValues));
  }
  is_sound = is_sound && csv_fini(&parser, Collector::on_cell, Collector::on_record, &found) == 0;
  return {std::move(found.records), is_sound ? std::nullopt : std::optional(found.first_line)};
}

}  // namespace gpuherd
