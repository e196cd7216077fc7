// Jobs with no real work in them, for the tests of the queue and the batcher.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "server/batch/job.h"

namespace canopy::server {

inline const slhdsa::ParameterSet& kSlowSet = slhdsa::kParameterSets[0];
inline const slhdsa::ParameterSet& kFastSet = slhdsa::kParameterSets[1];

// `caller` must outlive the job.
inline std::unique_ptr<Job> MakeJob(std::string_view caller,
                                    const slhdsa::ParameterSet& set = kFastSet, size_t items = 1,
                                    bool bulk = false) {
  auto job = std::make_unique<Job>();
  job->owner.caller = caller;
  job->set = &set;
  job->sign.resize(items);
  job->bulk = bulk;
  return job;
}

}  // namespace canopy::server
