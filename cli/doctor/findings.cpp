#include "gpuherd/cli/doctor/findings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <regex>

#include <fmt/core.h>

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

constexpr std::array kLevels{"ok", "note", "fault"};
constexpr const char* kMark = "gpuherd-finding";

const char* name_of(Finding::Level level) {
  return kLevels.at(static_cast<std::size_t>(level));
}

std::string without_word(const std::string& text, const std::string& word,
                         const char* replacement) {
  if (word.empty() || word == "/") return text;
  const std::string literal = std::regex_replace(word, std::regex(R"(\W)"), R"(\$&)");
  return std::regex_replace(text, std::regex(R"((^|\W))" + literal + R"((?!\w))"),
                            std::string("$1") + replacement);
}

}  // namespace

// A row has one line.
void Findings::add(Finding finding) {
  // A list that follows a colon belongs to the sentence.
  if (finding.text.find(":\n") + 1 == finding.text.find('\n'))
    finding.text = std::regex_replace(finding.text, std::regex(R"(\s+)"), " ");
  finding.text = trim(finding.text.substr(0, finding.text.find('\n')));
  all_.push_back(std::move(finding));
}

bool Findings::has_fault() const {
  return std::ranges::count(all_, Finding::Level::fault, &Finding::level) > 0;
}

bool Findings::has(Finding::Level level, const std::string& subject) const {
  return std::ranges::any_of(all_, [&](const Finding& finding) {
    return finding.level == level && finding.subject == subject;
  });
}

void Findings::anonymize() {
  const std::regex path(
      R"-((^|[\s("'=])/(?!(usr/lib|etc/|dev/(?!shm)|run/gpuherd/))[^\s,;"')]*[^\s,;:"')])-");
  const std::regex uuid("(GPU|MIG)-[0-9a-f-]{8,}");
  const std::array<std::pair<std::string, const char*>, 3> folders{
      {{StateFolder::from_environment().path(), "STATE"},
       {parent_of(real_path("/proc/self/exe")), "/programs"},
       {environment_variable("HOME").value_or(""), "/home"}}};
  std::map<std::string, std::string> hosts;
  for (Finding& finding : all_) {
    for (std::string* text : {&finding.subject, &finding.text}) {
      // These may have spaces, where no pattern could find their end.
      for (const auto& [folder, word] : folders) *text = without_word(*text, folder, word);
      *text = std::regex_replace(std::regex_replace(*text, path, "$1PATH"), uuid, "$1-…");
      *text = without_word(without_word(*text, host_name(), "HOST"), finding.host, "HOST");
      if (geteuid() != 0) *text = without_word(*text, name_of_user(geteuid()), "USER");
    }
    if (!finding.host.empty())
      finding.host =
          hosts.try_emplace(finding.host, fmt::format("host {}", hosts.size() + 1)).first->second;
  }
}

std::string Findings::table() const {
  constexpr std::array kStyles{Style::green, Style::yellow, Style::red};
  Table table({"STATE", "CHECK", "FINDING"});
  for (const Finding& finding : all_)
    table.add({{name_of(finding.level), kStyles.at(static_cast<std::size_t>(finding.level))},
               finding.host.empty() ? finding.subject : finding.host + ": " + finding.subject,
               finding.text});
  return table.text_within(terminal_width(stdout));
}

std::string Findings::json() const {
  JsonWriter json;
  json.object([&] {
    json.member("can_work", !has_fault());
    json.key("findings").list([&] {
      for (const Finding& finding : all_) {
        json.object([&] {
          json.member("state", name_of(finding.level));
          json.member("host", unless_empty(finding.host));
          json.member("check", finding.subject);
          json.member("text", finding.text);
        });
      }
    });
  });
  return json.take();
}

std::string Findings::lines() const {
  std::string text = "\n";
  for (const Finding& finding : all_)
    text += fmt::format("{}\t{}\t{}\t{}\n", kMark, name_of(finding.level),
                        printable(finding.subject), printable(finding.text));
  return text;
}

bool Findings::add_lines(const std::string& text, const std::string& host) {
  constexpr std::size_t kLongest = 1000;
  const std::size_t before = all_.size();
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> cells = split(line, '\t');
    if (cells.size() != 4 || cells[0] != kMark) continue;
    const auto* level = std::ranges::find(kLevels, cells[1]);
    if (level != kLevels.end())
      add({static_cast<Finding::Level>(level - kLevels.begin()), shortened(cells[2], kLongest),
           shortened(cells[3], kLongest), host});
  }
  return all_.size() > before;
}

std::multimap<std::string, std::string> facts_in(const std::string& text) {
  std::multimap<std::string, std::string> facts;
  for (const std::string& line : split(text, '\n')) {
    if (const std::size_t tab = line.find('\t'); tab != std::string::npos)
      facts.emplace(line.substr(0, tab), line.substr(tab + 1));
  }
  return facts;
}

}  // namespace gpuherd
