// A graph with a weight, a loop, a branch and many values that live at once. Its products move each row along
// by one place, so its result is exact in fp16 too.
#pragma once

#include "api.h"

#define SHIFTER_WIDTH 32

// Its input and each intermediate have `rows` rows. Its first product is named "first".
tn_pipeline *compile_shifter(tn_device *device, int rows, tn_precision precision);

// Each checks the result of one way to run it.
void run_shifter(tn_pipeline *pipeline, int rows);
void stream_shifter(tn_device *device, tn_pipeline *pipeline, int rows);
void submit_shifter(tn_device *device, tn_pipeline *pipeline, int rows);
void play_shifter(tn_device *device, tn_pipeline *pipeline, int rows);
void try_shifter_every_way(tn_device *device, int rows, tn_precision precision);
