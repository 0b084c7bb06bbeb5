// The members of `--json` output. Released names never go away; docs/reference/commands.md lists
// them.
#pragma once

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

void write_device_members(JsonWriter& json, const Device& device);
void write_job_members(JsonWriter& json, const JobReport& job);
// The same and more, for `show`.
void write_detailed_members(JsonWriter& json, const JobReport& job, const JobDetails& details);
void write_parameters(JsonWriter& json, const std::vector<Parameter>& parameters);

// The member "jobs", printed as the reports arrive.
void print_jobs_member(JsonWriter& json, Queue& queue, const JobRanges& jobs);
// An object with only that member.
void print_jobs_json(Queue& queue, const JobRanges& jobs);
void print_job_json(const JobReport& job);

}  // namespace gpuherd
