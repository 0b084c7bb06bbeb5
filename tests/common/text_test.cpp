#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

TEST(Units, Sizes) {
  for (const char* text :
       {"20GiB", "20 gib", "20G", "20gi", "20480MIB", "21474836480", " 2e1 GiB "}) {
    EXPECT_EQ(parse_size(text), 20 * kGiB) << text;
  }
  EXPECT_EQ(parse_size("1.5GB"), 1'500'000'000U);
  for (const char* text : {"", "GiB", "-1G", "1,5GB", "20 gigs", "nan", "inf", "1e30", "1G 1M"}) {
    EXPECT_THAT(error_of([&] { return parse_size(text); }), HasSubstr("is not a size")) << text;
  }
  EXPECT_EQ(format_size(131'399'680), "125.3 MiB");
}

TEST(Units, Durations) {
  for (const char* text : {"5400", "90m", "1.5h", "1h30m", "1 Hour 30 MIN", "01:30:00"}) {
    EXPECT_EQ(parse_duration(text), 90min) << text;
  }
  EXPECT_EQ(parse_duration("250ms"), 250ms);
  for (const char* text : {"", "1:30", "1h30", "soon", "-5s", "0", "99999d"}) {
    EXPECT_THAT(error_of([&] { return parse_duration(text); }), HasSubstr("duration")) << text;
  }
}

TEST(Units, IntegersAreExactInAnyNotation) {
  const auto parse = [](const char* text) {
    return parse_integer_within(text, INT64_MIN, INT64_MAX);
  };
  EXPECT_EQ(parse("1e6"), 1'000'000);
  EXPECT_EQ(parse("-2.50E+2"), -250);
  EXPECT_EQ(parse("100e-2"), 1);
  EXPECT_EQ(parse("0.0"), 0);
  EXPECT_EQ(parse("9007199254740993.0"), 9'007'199'254'740'993);
  for (const char* text : {"1.5", "1e-1", "1e19", "1e999", "", ".", "e5", "0x10"})
    EXPECT_FALSE(parse(text)) << text;
}

TEST(Escape, NoControlCharacterGetsThrough) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\xff é"), "a\\x1b[2J\\n\\xc2\\x9b\\xff é");
  EXPECT_EQ(printable_lines("a\tb\n\r"), "a\tb\n\\x0d");
  EXPECT_EQ(shortened("ééééé", 3), "éé…");
  EXPECT_EQ(shell_line({"a", "", "it's", "x=1"}), "a '' 'it'\\''s' 'x=1'");
}

TEST(Encoding, EverythingBecomesUtf8WithLineFeeds) {
  for (const std::string& saved :
       {"[\xc3\xa9\n"s, "\xef\xbb\xbf[\xc3\xa9\r\n"s, "[\xc3\xa9\r"s, "\xff\xfe[\0\xe9\0\n\0"s,
        "\xfe\xff\0[\0\xe9\0\n"s, "\xff\xfe\0\0[\0\0\0\xe9\0\0\0\n\0\0\0"s,
        "\0\0\xfe\xff\0\0\0[\0\0\0\xe9\0\0\0\n"s}) {
    EXPECT_EQ(normalize_text(saved), "[é\n");
  }
  EXPECT_THAT(error_of([] { return normalize_text("\xff\xfe[\0\x00\xd8"s); }),
              HasSubstr("damaged UTF-16"));
  EXPECT_EQ(normalize_text("\xff\xfe\x3d\xd8\x04\xdc"s), "\U0001F404");
  EXPECT_THAT(error_of([] { return normalize_text("\xff\xfe[\0]"s); }),
              HasSubstr("damaged UTF-16"));
  for (const std::string& unmarked : {"[\0]\0"s, "\0\0\0["s}) {
    EXPECT_THAT(error_of([&] { return normalize_text(unmarked); }),
                HasSubstr("without a byte-order mark"));
  }
}

}  // namespace
}  // namespace gpuherd
