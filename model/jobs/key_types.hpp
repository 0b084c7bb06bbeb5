// The types that job keys have. A type reads a JSON value, and refuses one that it cannot take.
#pragma once

#include <cstdint>
#include <string>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/model/jobs/job_edit.hpp"

namespace gpuherd {

struct KeyType;

// A key's value as the user wrote it.
struct GivenValue {
  const JsonValue& value;
  const KeyType& type;
  const JsonValue& job;
  const std::string& folder;  // where relative paths start
};

struct KeyType {
  // The form decides how an option is parsed, and how JSON, the schema and Python spell the value.
  enum class Form : std::uint8_t {
    flag,
    integer,
    size,
    duration,
    word,  // a string or a number
    text,
    function,
    list,
    variables,
    custom
  };

  Form form = Form::custom;
  KeyValue (*read)(const GivenValue& given) = nullptr;
  std::int64_t least = 0;  // of an integer
  std::int64_t most = 0;
};

const char* name_of(KeyType::Form form);

// "file.py:function" or "module:function".
std::string read_function_name(const JsonValue& value);

namespace key_types {

KeyType flag();
KeyType integer(std::int64_t least, std::int64_t most);
KeyType duration();
KeyType word();
KeyType text();
KeyType path();
KeyType function();
KeyType words();
KeyType variables();

KeyType ram();
KeyType gpu_memory();  // a size, or the text "auto"
KeyType devices();
KeyType hosts();
KeyType group();
KeyType log_file();
KeyType program();  // a path, or a name that is looked for in PATH
KeyType end_hook();
KeyType image();  // a path, or a name in a registry
KeyType paths();

// Such a key has a reader of its own in jobfile/, and its entry in the schema is written by hand.
KeyType custom();

}  // namespace key_types
}  // namespace gpuherd
