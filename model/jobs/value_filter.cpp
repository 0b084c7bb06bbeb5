#include "gpuherd/model/jobs/value_filter.hpp"

#include <algorithm>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

std::optional<ValueFilter> ValueFilter::parse(const std::string& text) {
  const std::size_t open = text.find('[');
  if (open == 0 || open == std::string::npos || !text.ends_with(']')) return std::nullopt;
  ValueFilter filter{text.substr(0, open)};
  for (const std::string& part : split(text.substr(open + 1, text.size() - open - 2), ',')) {
    const std::size_t equals = part.find('=');
    filter.values[std::string(trim(part.substr(0, equals)))] =
        equals == std::string::npos ? std::nullopt : std::optional(part.substr(equals + 1));
  }
  return filter;
}

void ValueFilter::complete_from(const std::vector<Parameter>& parameters) {
  for (auto& [name, value] : values) {
    const Parameter* own = find_parameter(parameters, name);
    if (!value && own != nullptr) value = own->value;
  }
}

std::string ValueFilter::text() const {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (const auto& [name, value] : values) parts.push_back(value ? name + "=" + *value : name);
  return sweep + "[" + join(parts, ",") + "]";
}

std::string ValueFilter::kind() const {
  std::string kind = sweep;
  for (const auto& [name, value] : values) kind.append(1, '\0').append(name);
  return kind;
}

std::optional<std::string> ValueFilter::key() const {
  std::string key;
  for (const auto& [name, value] : values) {
    if (!value) return std::nullopt;
    key.append(*value).append(1, '\0');
  }
  return key;
}

std::optional<std::string> ValueFilter::key_of(const std::vector<Parameter>& parameters) const {
  ValueFilter own = *this;
  for (auto& [name, value] : own.values) value.reset();
  own.complete_from(parameters);
  return own.key();
}

const Parameter* find_parameter(const std::vector<Parameter>& parameters, std::string_view name) {
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  return found != parameters.end() ? &*found : nullptr;
}

}  // namespace gpuherd
