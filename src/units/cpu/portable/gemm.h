// C = A B, where A and C are dense and B may be any strided view: a matrix, its transpose, or the windows of
// an image.
#pragma once

#include "units/cpu/portable/task.h"
#include "units/cpu/portable/walk.h"

typedef struct gemm {
  tn_type type; // from gemm_type
  int64_t rows;
  // B[k, n] lies at the sum of the offsets of k in `depth` and of n in `columns`.
  cpu_walk depth, columns;
} gemm;

// The type in which products of `type` are computed.
tn_type gemm_type(tn_type type);
// An axis of B that has one stride.
cpu_walk gemm_axis(int64_t count, int64_t stride);

// It serves a product with fewer columns or less depth too.
size_t gemm_buffer_bytes(const gemm *g);
// Computes `rows` rows on the calling thread. `buffer` is aligned to a cache line.
void gemm_rows(const gemm *g, int64_t rows, const void *a, const void *b, void *c, void *buffer);

// On threads. Tracks 0 and 1 of `batches` find each A and B, and the results lie in a row.
void gemm_batches(const cpu_task *task, const gemm *g, const cpu_walk *batches, const void *a, const void *b,
                  void *c);
