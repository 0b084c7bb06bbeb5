#include <algorithm>
#include <ctime>
#include <map>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

struct UsersUsage {
  UserId uid = 0;
  std::string user;
  std::uint64_t microseconds = 0;
  std::vector<UsageRow> names;
};

// A local date, or how long ago.
std::int64_t parse_since(const std::string& text) {
  for (const char* form : {"%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"}) {
    std::tm time{.tm_isdst = -1};
    const char* end = strptime(text.c_str(), form, &time);
    if (end != nullptr && *end == '\0') return std::mktime(&time) * std::int64_t{1'000'000};
  }
  try {
    return microseconds_now() - std::chrono::microseconds(parse_duration(text)).count();
  } catch (const Error&) {
    fail("--since takes a time such as 7d, or a date such as 2030-01-31, not \"{}\"", text);
  }
}

std::vector<UsersUsage> by_user(const UsageReport& report) {
  std::vector<UsersUsage> users;
  for (const UsageRow& row : report.rows) {
    auto user = std::ranges::find(users, row.uid, &UsersUsage::uid);
    if (user == users.end()) user = users.insert(user, {row.uid, row.user});
    user->microseconds += row.microseconds;
    // The moment between a grant and its job has no name.
    if (!row.name.empty() || row.microseconds > 1'000'000) user->names.push_back(row);
  }
  std::ranges::stable_sort(users, std::greater(), &UsersUsage::microseconds);
  return users;
}

double in_hours(std::uint64_t microseconds) {
  return static_cast<double>(microseconds) / 3.6e9;
}

void print_json(const std::vector<UsersUsage>& users) {
  JsonWriter json;
  json.object([&] {
    json.key("users").list([&] {
      for (const UsersUsage& user : users) {
        json.object([&] {
          json.member("user", user.user);
          json.member("uid", user.uid);
          json.member("gpu_hours", in_hours(user.microseconds));
          json.key("names").list([&] {
            for (const UsageRow& row : user.names) {
              json.object([&] {
                json.member("name", unless_empty(row.name));
                json.member("gpu_hours", in_hours(row.microseconds));
              });
            }
          });
        });
      }
    });
  });
  print(json.take());
}

}  // namespace

int usage_command(CommandLine& line) {
  std::optional<std::string> since;
  bool json = false;
  line.value("--since", "WHEN", since, "A time ago such as 7d, or a date; 30d by default")
      .json(json)
      .parse();
  const std::vector<UsersUsage> users =
      by_user(ask_arbiter(GetUsage{parse_since(since.value_or("30d"))}));
  if (json) {
    print_json(users);
    return 0;
  }
  Table table({"USER", "NAME", ">GPU HOURS"});
  const auto hours = [](std::uint64_t used) { return fmt::format("{:.3f}", in_hours(used)); };
  for (const UsersUsage& user : users) {
    table.add({{user.user, Style::bold}, "", {hours(user.microseconds), Style::bold}});
    for (const UsageRow& row : user.names)
      table.add({"", row.name.empty() ? "(others)" : row.name, hours(row.microseconds)});
  }
  print(table.empty() ? "nobody has used a GPU in that time\n"
                      : table.text_within(terminal_width(stdout)));
  return 0;
}

}  // namespace gpuherd
