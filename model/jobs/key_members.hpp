// How a key's value gets into a member of a job, and out of it again.
#pragma once

#include <type_traits>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd::key_members {

inline bool is_null(const KeyValue& value) {
  return std::holds_alternative<std::monostate>(value);
}

// Null gives an empty value. Only a program that fills a JobEdit itself can give a wrong type.
template <class Held>
Held held_in(const KeyValue& value) {
  if (is_null(value)) return {};
  if (!std::holds_alternative<Held>(value)) fail("a job key was given a value of another type");
  return std::get<Held>(value);
}

template <class Member>
void assign(Member& member, const KeyValue& value) {
  if constexpr (std::is_same_v<Member, std::int32_t> || std::is_same_v<Member, std::uint32_t>) {
    const auto number = held_in<std::int64_t>(value);
    if (!std::in_range<Member>(number)) fail("{} is out of range for a job key", number);
    member = static_cast<Member>(number);
  } else {
    member = held_in<Member>(value);
  }
}

template <class Member>
void assign(std::optional<Member>& member, const KeyValue& value) {
  assign(member.emplace(), value);
}

inline void assign(Environment& variables, const KeyValue& value) {
  for (std::string& entry : held_in<std::vector<std::string>>(value))
    variables.entries.push_back(std::move(entry));
}

inline void assign(std::vector<Dependency>& dependencies, const KeyValue& value) {
  for (std::string& name : held_in<std::vector<std::string>>(value))
    dependencies.emplace_back(std::move(name));
}

template <class Member>
KeyValue value_of(const Member& member) {
  return member;
}

inline KeyValue value_of(std::uint32_t count) {
  return std::int64_t{count};
}

template <class Member>
KeyValue value_of(const std::optional<Member>& member) {
  return member ? value_of(*member) : KeyValue();
}

inline KeyValue value_of(const Environment& variables) {
  return variables.entries;
}

inline KeyValue value_of(const std::vector<Dependency>& dependencies) {
  std::vector<std::string> names;
  names.reserve(dependencies.size());
  for (const Dependency& dependency : dependencies) names.push_back(describe(dependency));
  return names;
}

// The part of `job` that has this member.
template <class Member, class Part>
auto& part_with(Member Part::* /*member*/, auto& job) {
  if constexpr (std::is_same_v<Part, JobSpec>) {
    return job;
  } else if constexpr (std::is_same_v<Part, PythonCall>) {
    return std::get<CommandWork>(job.work).call.value();
  } else {
    return std::get<Part>(job.work);
  }
}

// A member of JobSpec, CommandWork, PythonCall or KernelWork. `Inner` leads on into that member.
template <auto Outer, auto... Inner>
KeyMember member() {
  const auto get = [](const JobSpec& job, const SweepTerms& /*sweep*/) {
    return value_of(((part_with(Outer, job).*Outer).*....*Inner));
  };
  const auto set = [](JobSpec& job, const KeyValue& value) {
    auto& part = part_with(Outer, job);
    auto& own = ((part.*Outer).*....*Inner);
    if (!is_null(value)) return assign(own, value);
    static const std::remove_reference_t<decltype(part)> defaults;
    own = ((defaults.*Outer).*....*Inner);
  };
  return {.get = get, .set = set};
}

// For a key that has a member in JobEdit too, from which JobEdit::apply_to copies it.
template <auto Own, auto InEdit>
KeyMember edit_member() {
  const auto get = [](const JobSpec& job, const SweepTerms& sweep) {
    if constexpr (std::is_invocable_v<decltype(Own), const SweepTerms&>) {
      return value_of(sweep.*Own);
    } else {
      return value_of(job.*Own);
    }
  };
  const auto set = [](JobEdit& edit, const KeyValue& value) { assign(edit.*InEdit, value); };
  return {.get = get, .set_in_edit = set};
}

}  // namespace gpuherd::key_members
