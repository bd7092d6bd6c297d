// Loads a SavedModel as TF Serving does, with XLA disabled and without Python, and labels image files.
// Usage: loader_check <saved_model/N> <image>...
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "tensorflow/c/c_api.h"

namespace tensorflow {
void DisableXlaCompilation();
}

static void Check(TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  std::cerr << TF_Message(status) << "\n";
  std::exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  tensorflow::DisableXlaCompilation();
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, argv[1], &tag, 1, graph, nullptr, status);
  Check(status);

  // serving_default is the first signature, and a signature's outputs are in alphabetical order.
  TF_Output input{TF_GraphOperationByName(graph, "serving_default_image_bytes"), 0};
  TF_Operation* call = TF_GraphOperationByName(graph, "StatefulPartitionedCall");
  TF_Output outputs[] = {{call, 0}, {call, 1}};

  const int64_t count = argc - 2;
  TF_Tensor* files = TF_AllocateTensor(TF_STRING, &count, 1, count * sizeof(TF_TString));
  auto* strings = static_cast<TF_TString*>(TF_TensorData(files));
  for (int i = 0; i < count; ++i) {
    std::ifstream file(argv[i + 2], std::ios::binary);
    const std::string bytes{std::istreambuf_iterator<char>(file), {}};
    TF_TString_Init(&strings[i]);
    TF_TString_Copy(&strings[i], bytes.data(), bytes.size());
  }
  TF_Tensor* results[2];
  TF_SessionRun(session, nullptr, &input, &files, 1, outputs, results, 2, nullptr, 0, nullptr, status);
  Check(status);

  const auto* confidences = static_cast<float*>(TF_TensorData(results[0]));
  const auto* labels = static_cast<TF_TString*>(TF_TensorData(results[1]));
  for (int i = 0; i < count; ++i) {
    const std::string label(TF_TString_GetDataPointer(&labels[i]), TF_TString_GetSize(&labels[i]));
    std::cout << argv[i + 2] << "\t" << label << "\t" << confidences[i] << "\n";
  }
}
