// The parsers throw an Error that quotes the text and shows a form that works.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpuherd {

struct Integer {
  bool negative = false;
  std::uint64_t magnitude = 0;
};

// "12", "-3", "1e6" or "2.50e2", exactly. Nothing if it is not whole or needs more than 64 bits.
std::optional<Integer> parse_integer(std::string_view text);
std::optional<std::int64_t> parse_integer_within(std::string_view text, std::int64_t least,
                                                 std::int64_t most);

// "0.1", "-.5" or "3e-4". Nothing for any other text, "nan" and "inf" included.
std::optional<double> parse_number(std::string_view text);

// "20GiB", "1.5 gb", "512M" or plain bytes. A lone letter is binary, as in Slurm.
std::uint64_t parse_size(std::string_view text);
// "90s", "1h30m", "2 hours", "01:30:00" or plain seconds.
std::chrono::milliseconds parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(std::chrono::duration<double> duration);

}  // namespace gpuherd
