/* The API as a C99 program uses it. */

#include <keelrt/generate.h>
#include <keelrt/keelrt.h>
#include <keelrt/operators.h>

/* Runs the affine model on one row, with every default. */
KeelrtStatus run_from_c(const char* path, float row[2]) {
  float shift[2] = {10, 20};
  KeelrtTensor inputs[2] = {{.dtype = KEELRT_FLOAT32, .rank = 2, .shape = {1, 2}, .data = row, .bytes = sizeof shift},
                            {.dtype = KEELRT_FLOAT32, .rank = 1, .shape = {2}, .data = shift, .bytes = sizeof shift}};
  KeelrtTensor output = {0};
  KeelrtEngine* engine = NULL;
  KeelrtStatus status = keelrt_engine_from_file(path, NULL, &engine);
  if (status == KEELRT_OK) status = keelrt_run(engine, inputs, 2, &output, 1);
  keelrt_engine_destroy(engine);
  if (status == KEELRT_OK) {
    row[0] = ((const float*)output.data)[0];
    row[1] = ((const float*)output.data)[1];
  }
  keelrt_release(output.owner);
  return status;
}

/* Gives the tokens that follow a prompt of one, up to an end-of-sequence token, with every default. */
KeelrtStatus generate_from_c(const char* folder, int32_t prompt, int32_t* tokens, size_t* count) {
  KeelrtGenerator* generator = NULL;
  int is_end = 0;
  KeelrtStatus status = keelrt_generator_open(folder, NULL, &generator);
  if (status == KEELRT_OK) status = keelrt_generator_start(generator, &prompt, 1, NULL);
  for (*count = 0; status == KEELRT_OK && !is_end; ++*count)
    status = keelrt_generator_next(generator, NULL, &tokens[*count], &is_end);
  keelrt_generator_destroy(generator);
  return status;
}

/* The callback of an operator that multiplies a vector of floats by its `user_data`. */
void scale_from_c(void* state, KeelrtCall* call, const KeelrtTensor* inputs, size_t input_count) {
  void* product = NULL;
  if (input_count != 1 || inputs[0].rank != 1) {
    keelrt_call_fail(call, "it takes one vector");
  } else if (keelrt_call_allocate_output(call, 0, inputs[0].shape, 1, &product) == KEELRT_OK) {
    for (int64_t i = 0; i < inputs[0].shape[0]; ++i)
      ((float*)product)[i] = *(const float*)state * ((const float*)inputs[0].data)[i];
  }
}
