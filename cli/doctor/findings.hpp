#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gpuherd {

struct Finding {
  // A `note` is something that works less well than it could. With a `fault`, jobs fail.
  enum class Level : std::uint8_t { ok, note, fault };

  Level level = Level::ok;
  std::string subject;
  std::string text;
  std::string host;  // empty for this one
};

class Findings {
 public:
  void ok(std::string subject, std::string text) {
    add({Finding::Level::ok, std::move(subject), std::move(text)});
  }
  void note(std::string subject, std::string text) {
    add({Finding::Level::note, std::move(subject), std::move(text)});
  }
  void fault(std::string subject, std::string text) {
    add({Finding::Level::fault, std::move(subject), std::move(text)});
  }
  void add(Finding finding);
  void add_all(const Findings& others) {
    all_.insert(all_.end(), others.all_.begin(), others.all_.end());
  }
  [[nodiscard]] bool has_fault() const;
  [[nodiscard]] bool has(Finding::Level level, const std::string& subject) const;
  [[nodiscard]] bool has_fault_of(const std::string& subject) const {
    return has(Finding::Level::fault, subject);
  }

  // Takes out paths, UUIDs, and the names of this user and of all hosts.
  void anonymize();

  [[nodiscard]] std::string table() const;
  [[nodiscard]] std::string json() const;
  // For the doctor of another host, which finds them among whatever a login prints.
  [[nodiscard]] std::string lines() const;
  // False if there were none.
  bool add_lines(const std::string& text, const std::string& host);

 private:
  std::vector<Finding> all_;
};

// Of lines that have a name, a tab and a value.
std::multimap<std::string, std::string> facts_in(const std::string& text);

}  // namespace gpuherd
