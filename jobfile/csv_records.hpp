#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

struct CsvRecord {
  std::size_t line = 0;  // where it ends
  std::vector<std::string> cells;

  // Up to the last that is not empty.
  [[nodiscard]] std::size_t filled_width() const;
};

struct CsvDialect {
  // A text file has no zero byte, so that stands for none.
  char delimiter = '\0';
  char quote = '"';
  bool is_strict = true;
};

struct CsvRecords {
  std::vector<CsvRecord> records;  // without those whose cells are all empty
  std::optional<std::size_t> line_of_bad_quote;
};

// Stops after `most` records. Throws past the limit of cells.
CsvRecords parse_csv(std::string_view text, const CsvDialect& dialect, std::size_t most);

}  // namespace gpuherd
