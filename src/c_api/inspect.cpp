#include "recurra/inspect.h"

#include <utility>
#include <vector>

#include "c_api/boundary.h"
#include "c_api/tensors.h"

using namespace recurra;
using namespace recurra::c;

namespace {

std::vector<recurra_count> counts_of(const std::map<std::string, int64_t>& counts) {
  std::vector<recurra_count> result;
  for (const auto& [name, value] : counts) result.push_back({name.c_str(), value});
  return result;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> result;
  for (const std::string& name : names) result.push_back(name.c_str());
  return result;
}

class OwnedInfo : public recurra_model_info {
 public:
  explicit OwnedInfo(ModelInfo info) : info_(std::move(info)) {
    for (const CellInfo& cell : info_.cells) {
      cells_.push_back({cell.op_type.c_str(), cell.name.c_str(), cell.direction.c_str(),
                        cell.hidden_size.value_or(-1)});
    }
    static_cast<recurra_model_info&>(*this) = {
        .producer = info_.producer.c_str(),
        .ports = ports_.both,
        .opsets = opsets_.data(),
        .opset_count = opsets_.size(),
        .ops = ops_.data(),
        .op_count = ops_.size(),
        .cells = cells_.data(),
        .cell_count = cells_.size(),
        .missing_ops = {missing_ops_.data(), missing_ops_.size()},
        .unsupported_types = {unsupported_types_.data(), unsupported_types_.size()},
        .parameters = info_.parameters,
        .constant_bytes = info_.constant_bytes};
  }

 private:
  ModelInfo info_;
  Ports ports_{info_.inputs, info_.outputs};
  std::vector<recurra_count> opsets_ = counts_of(info_.opsets);
  std::vector<recurra_count> ops_ = counts_of(info_.ops);
  std::vector<recurra_cell> cells_;
  std::vector<const char*> missing_ops_ = pointers_to(info_.missing_ops);
  std::vector<const char*> unsupported_types_ = pointers_to(info_.unsupported_types);
};

}  // namespace

recurra_status recurra_inspect_file(const char* path, const recurra_options* options,
                                    const recurra_model_info** info) {
  return guarded(__func__, [&] {
    auto& made = result_argument(info, "info");
    made = new OwnedInfo(inspect(path_argument(path, "path"), options_argument(options).limits));
  });
}

recurra_status recurra_inspect_bytes(const void* model, size_t bytes,
                                     const recurra_options* options,
                                     const recurra_model_info** info) {
  return guarded(__func__, [&] {
    auto& made = result_argument(info, "info");
    made = new OwnedInfo(inspect(model_argument(model, bytes), options_argument(options).limits));
  });
}

void recurra_model_info_free(const recurra_model_info* info) {
  delete static_cast<const OwnedInfo*>(info);
}
