gpuherd_library(gpuherd_model
  hosts.cpp jobs/log_file.cpp jobs/call_checks.cpp jobs/command_outcome.cpp jobs/end_hook.cpp jobs/file_lists.cpp
  jobs/file_plan.cpp jobs/job.cpp
  jobs/job_details.cpp jobs/job_edit.cpp jobs/job_environment.cpp jobs/job_keys.cpp jobs/kernel_call.cpp
  jobs/kernel_needs.cpp jobs/kernel_source.cpp jobs/key_types.cpp jobs/launch.cpp jobs/ordering.cpp
  jobs/fingerprints.cpp jobs/images.cpp jobs/input_stamps.cpp jobs/parameter_reads.cpp jobs/path_uses.cpp
  jobs/named_files.cpp jobs/possible_inputs.cpp jobs/python_imports.cpp jobs/script_words.cpp jobs/scripts.cpp jobs/result_lines.cpp
  jobs/ranges.cpp jobs/record_file.cpp jobs/report.cpp jobs/same_terms.cpp jobs/shell_call.cpp jobs/sibling_index.cpp
  jobs/small_job.cpp jobs/source_tokens.cpp jobs/steps.cpp jobs/submission_checks.cpp jobs/typed_variables.cpp
  jobs/value_filter.cpp places.cpp protocols/codec.cpp protocols/keeper_protocol.cpp
  protocols/mps_protocol.cpp protocols/ring.cpp protocols/version_check.cpp
  scheduling/job_requests.cpp scheduling/matching.cpp settings.cpp)
target_link_libraries(gpuherd_model PUBLIC gpuherd_common)
target_include_directories(gpuherd_model SYSTEM PRIVATE ${BOOST_HEADERS})
