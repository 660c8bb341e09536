// Saving a model that was read, and the file that takes it.

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>

#include "base/file.h"
#include "onnx/field_numbers.h"
#include "onnx/message_builder.h"
#include "onnx/writer.h"
#include "scratch_folder.h"

#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace recurra::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kElements = 2000;

std::string joined(const MessageBuilder& builder) {
  std::string bytes;
  for (const Bytes piece : builder.pieces()) bytes += piece;
  return bytes;
}

std::string text(int number, Bytes value) {
  MessageBuilder field;
  field.add_text(number, value);
  return joined(field);
}

std::string integer(int number, int64_t value) {
  MessageBuilder field;
  field.add_integer(number, value);
  return joined(field);
}

Tensor filled(float value) {
  Tensor tensor(DType::kFloat32, {kElements});
  std::fill_n(tensor.data<float>(), kElements, value);
  return tensor;
}

// A graph's fields for an initializer "w" that is also its output.
std::string weight_as_output(float value) {
  const Tensor tensor = filled(value);
  return text(graph_field::kInitializer,
              integer(tensor_field::kDims, kElements) + integer(tensor_field::kDataType, 1) +
                  text(tensor_field::kName, "w") + text(999, "a field of the future") +
                  text(tensor_field::kRawData,
                       Bytes(static_cast<char*>(tensor.raw()), tensor.bytes()))) +
         text(graph_field::kOutput, text(value_info_field::kName, "w"));
}

// The main graph and both branches of an If each have their own "w".
std::string model_bytes(float main, float then_value, float else_value) {
  const auto branch = [](Bytes name, float value) {
    return text(node_field::kAttribute,
                text(attribute_field::kName, name) +
                    text(attribute_field::kGraph, weight_as_output(value)) +
                    integer(attribute_field::kType, static_cast<int>(AttributeType::kGraph)));
  };
  const std::string node = text(node_field::kInput, "w") + text(node_field::kOutput, "y") +
                           text(node_field::kOpType, "If") + branch("then_branch", then_value) +
                           branch("else_branch", else_value);
  return integer(model_field::kIrVersion, 3) +
         text(model_field::kGraph, text(graph_field::kNode, node) + weight_as_output(main)) +
         text(model_field::kOpsetImport, integer(opset_field::kVersion, 9)) + integer(999, 1);
}

Model read_bytes(const std::string& bytes) {
  return read_model(std::as_bytes(std::span(bytes)), {}, ReadFor::kSaving);
}

TEST(ModelWriter, KeepsEveryByteThatIsNotEdited) {
  const Model model = read_bytes(model_bytes(1, 2, 3));
  EXPECT_TRUE(serialize_model(*model.source, {}) == model_bytes(1, 2, 3));
  const Graph& branch = *std::get<Subgraph>(model.graph.nodes[0].attributes.at("else_branch"));
  const ModelEdits edits{.constants = {{"w", convert(filled(4), DType::kFloat64)},
                                       {branch.values[branch.outputs[0]].name, filled(5)}}};
  EXPECT_TRUE(serialize_model(*model.source, edits) == model_bytes(4, 2, 5));
}

TEST(ModelWriter, AddsExtrasAndDropsThemAgain) {
  const ModelEdits extras{.extra_tensors = {{"extra/m", filled(7)}},
                          .metadata = {{"extra/step", "9"}}};
  const Model model = read_bytes(serialize_model(*read_bytes(model_bytes(1, 2, 3)).source, extras));
  EXPECT_EQ(model.metadata.at("extra/step"), "9");
  EXPECT_TRUE(same_tensor(*model.graph.constant(model.graph.find_value("extra/m")), filled(7)));
  EXPECT_TRUE(serialize_model(*model.source, {.drop_prefix = "extra/"}) == model_bytes(1, 2, 3));
}

TEST(ModelWriter, RefusesEditsThatDoNotFit) {
  const Model model = read_bytes(model_bytes(1, 2, 3));
  EXPECT_THROW(serialize_model(*model.source, {.constants = {{"v", filled(1)}}}), Error);
  EXPECT_THROW(serialize_model(*model.source, {.constants = {{"w", ints_tensor({1})}}}), Error);
  EXPECT_THROW(serialize_model(*model.source, {.extra_tensors = {{"w", filled(1)}}}), Error);
}

class SavedFile : public testing::Test {
 protected:
  std::string contents() const {
    const InputFile file(path_);
    std::string bytes(file.size_bytes(), '\0');
    file.read(0, bytes.data(), file.size_bytes());
    return bytes;
  }
  void put(Bytes bytes) const {
    AtomicFile file(path_);
    file.write(bytes);
    file.commit();
  }
  std::ptrdiff_t files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path();
  fs::path path_ = folder_ / path_from("modèle-模.onnx");
};

TEST_F(SavedFile, LargeModelsGetADataFileThatIsTakenInlineLater) {
  constexpr int64_t kMostInlineBytes = 1000;
  Model model = read_bytes(model_bytes(1, 2, 3));
  for (const float value : {4.0F, 5.0F, 6.0F}) {
    write_model(*model.source, {.constants = {{"w", filled(value)}}}, path_, kMostInlineBytes);
    EXPECT_LT(std::ssize(contents()), kMostInlineBytes);
    EXPECT_EQ(files(), 2);
    model = read_model(path_, {}, ReadFor::kSaving);
  }
  fs::remove_all(folder_);
  EXPECT_TRUE(serialize_model(*model.source, {}) == model_bytes(6, 2, 3));
}

TEST_F(SavedFile, ARenamedModelKeepsItsDataFile) {
  const Model model = read_bytes(model_bytes(1, 2, 3));
  const auto save = [&](float value) {
    write_model(*model.source, {.constants = {{"w", filled(value)}}}, path_, 1000);
  };
  save(4);
  fs::rename(path_, folder_ / "best.onnx");
  save(5);
  save(6);
  EXPECT_EQ(files(), 4);
  const Model best = read_model(folder_ / "best.onnx", {}, ReadFor::kSaving);
  EXPECT_TRUE(serialize_model(*best.source, {}) == model_bytes(4, 2, 3));
}

TEST_F(SavedFile, TheOldFileStaysWholeUntilTheCommit) {
  put("old");
  {
    AtomicFile abandoned(path_);
    abandoned.write(std::string(1 << 20, 'x'));
    EXPECT_EQ(contents(), "old");
  }
  EXPECT_EQ(files(), 1);
  put("new");
  EXPECT_EQ(contents(), "new");
  EXPECT_EQ(files(), 1);
}

#ifdef _WIN32
TEST_F(SavedFile, AFileThatCannotBeReplacedIsLeft) {
  put("old");
  fs::permissions(path_, fs::perms::owner_read);
  EXPECT_THROW(put("new"), Error);
  fs::permissions(path_, fs::perms::owner_all);
  {
    const InputFile reader(path_);
    EXPECT_THROW(put("new"), Error);
  }
  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(files(), 1);
}
#else
TEST_F(SavedFile, AFullDiskLeavesTheOldFile) {
  put("old");
  rlimit saved = {};
  getrlimit(RLIMIT_FSIZE, &saved);
  const rlimit small = {100, saved.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  bool failed = false;
  try {
    put(std::string(1000, 'x'));
  } catch (const Error&) {
    failed = true;
  }
  setrlimit(RLIMIT_FSIZE, &saved);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(failed);
  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(files(), 1);
}

TEST_F(SavedFile, AKillDuringTheWriteLeavesTheOldFile) {
  put("old");
  const pid_t child = fork();
  if (child == 0) {
    AtomicFile file(path_);
    file.write(std::string(1 << 20, 'x'));
    std::raise(SIGKILL);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(contents(), "old");
}

TEST_F(SavedFile, KeepsLinksAndPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::create_symlink("target", path_);
  put("old");
  fs::permissions(path_, kPrivate);
  put("new");
  EXPECT_EQ(contents(), "new");
  EXPECT_TRUE(fs::is_symlink(path_));
  EXPECT_EQ(fs::status(path_).permissions(), kPrivate);
}
#endif

}  // namespace
}  // namespace recurra::onnx
