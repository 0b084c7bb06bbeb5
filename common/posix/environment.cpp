#include "gpuherd/common/posix/environment.hpp"

#include <unistd.h>

#include <cstdlib>

namespace gpuherd {
namespace {

bool defines(std::string_view entry, std::string_view name) {
  return entry.size() > name.size() && entry[name.size()] == '=' && entry.starts_with(name);
}

}  // namespace

Environment Environment::current() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.entries.emplace_back(*entry);
  return environment;
}

std::optional<std::string> Environment::get(std::string_view name) const {
  for (const std::string& entry : entries) {
    if (defines(entry, name)) return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

void Environment::set(std::string_view name, std::string_view value) {
  unset(name);
  entries.emplace_back(name).append("=").append(value);
}

void Environment::set_all(const Environment& others) {
  for (const std::string& entry : others.entries) {
    const std::size_t equals = entry.find('=');
    set(entry.substr(0, equals), entry.substr(equals + 1));
  }
}

void Environment::unset(std::string_view name) {
  std::erase_if(entries, [&](const std::string& entry) { return defines(entry, name); });
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace gpuherd
