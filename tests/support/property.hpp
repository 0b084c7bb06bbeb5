// Properties are checked with RapidCheck; main.cpp fixes its seed.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace gpuherd {

template <class Property>
void expect_property(Property property) {
  EXPECT_TRUE(rc::check(testing::UnitTest::GetInstance()->current_test_info()->name(), property));
}

// From `least` to `most`, at every size of test case.
template <class Number>
Number any_between(Number least, Number most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Number>(least, most + 1));
}

// Overwrites a few bytes and cuts off some.
inline std::string damaged(std::string bytes) {
  for (int hits = any_between(1, 4); hits > 0; --hits) {
    bytes[any_between<std::size_t>(0, bytes.size() - 1)] = static_cast<char>(any_between(0, 255));
  }
  return bytes.substr(0, bytes.size() - any_between<std::size_t>(0, 3));
}

}  // namespace gpuherd
