/* The loss of a graph model on one batch, and its gradient, apart from the matrix products.
 *
 * A query is an entity's row combined with a relation's. Its score for an entity is a dot product,
 * less half of that entity's squared length under TransE. A complex row has its real parts first. */
#ifndef MPIPS_EDGE_STEPS_H
#define MPIPS_EDGE_STEPS_H

#include <math.h>

#include "row_math.h"

enum { MODEL_COMPLEX, MODEL_DISTMULT, MODEL_TRANSE, MODEL_DOT };

/* Query i starts at entity ends[i], and its answer is at the other end of its edge. The first
 * `edges` queries use the relation and the others its inverse. Entities below `negatives` are those. */
typedef struct {
    int model;
    ptrdiff_t edges, negatives, dim;
    const int32_t *ends, *relation_of;
    const float *entities, *relations[2];
    float *queries;
    float *slopes; /* for each query, of the loss by the scores of its answer and of its own entity */
} edge_batch;

MPIPS_INLINE ptrdiff_t answer_of(const edge_batch *batch, ptrdiff_t i) {
    return batch->ends[i < batch->edges ? i + batch->edges : i - batch->edges];
}

MPIPS_INLINE ptrdiff_t relation_offset(const edge_batch *batch, ptrdiff_t i) {
    return batch->relation_of[i < batch->edges ? i : i - batch->edges] * batch->dim;
}

MPIPS_INLINE float score_of(const edge_batch *batch, const float *query, ptrdiff_t entity) {
    const float *row = batch->entities + entity * batch->dim;
    float score = row_dot(query, row, batch->dim);
    return batch->model == MODEL_TRANSE ? score - row_dot(row, row, batch->dim) / 2 : score;
}

MPIPS_CLONES static void make_queries(const edge_batch *batch) {
    const ptrdiff_t dim = batch->dim, half = dim / 2;
    for (ptrdiff_t i = 0; i < 2 * batch->edges; i++) {
        float *restrict q = batch->queries + i * dim;
        const float *restrict e = batch->entities + batch->ends[i] * dim;
        if (batch->model == MODEL_DOT) {
            memcpy(q, e, dim * sizeof *q);
            continue;
        }
        const float *restrict r = batch->relations[i >= batch->edges] + relation_offset(batch, i);
        if (batch->model == MODEL_COMPLEX) {
            for (ptrdiff_t k = 0; k < half; k++) q[k] = e[k] * r[k] - e[half + k] * r[half + k];
            for (ptrdiff_t k = 0; k < half; k++) q[half + k] = e[k] * r[half + k] + e[half + k] * r[k];
        } else if (batch->model == MODEL_DISTMULT) {
            for (ptrdiff_t k = 0; k < dim; k++) q[k] = e[k] * r[k];
        } else {
            for (ptrdiff_t k = 0; k < dim; k++) q[k] = e[k] + r[k];
        }
    }
}

/* Turns each query's scores for the negatives into the slopes of its loss; returns the summed loss.
 *
 * The softmax also has the answer and the query's own entity, which is the likeliest wrong answer.
 * Those two are scored here, and so they are left out where they are among the negatives. Each
 * entity's score is raised by its offset, but for the own entity, which is there for certain. */
MPIPS_CLONES static double softmax_slopes(const edge_batch *batch, float *scores,
                                          const float *restrict offsets) {
    const ptrdiff_t count = batch->negatives;
    double loss = 0;
    for (ptrdiff_t i = 0; i < 2 * batch->edges; i++) {
        float *restrict s = scores + i * count;
        const float *query = batch->queries + i * batch->dim;
        ptrdiff_t answer = answer_of(batch, i), own = batch->ends[i];
        float right = score_of(batch, query, answer), itself = -INFINITY;
        /* With no relation, an entity must be close to itself. */
        if (own != answer && batch->model != MODEL_DOT) itself = score_of(batch, query, own);
        if (own != answer) right += offsets[answer];
        if (answer < count) s[answer] = -INFINITY;
        if (own < count) s[own] = -INFINITY;

        int32_t highest = ordered(bits_of(right > itself ? right : itself));
        for (ptrdiff_t k = 0; k < count; k++) {
            int32_t next = ordered(bits_of(s[k] += offsets[k]));
            highest = next > highest ? next : highest;
        }
        float top = float_of(ordered(highest)), lanes[LANES] = {0};
        EACH_LANE(count, lanes[lane] += s[k] = small_exp(s[k] - top));
        float right_weight = small_exp(right - top), own_weight = small_exp(itself - top);
        float wrong = sum_of_lanes(lanes) + own_weight, share = 1 / (wrong + right_weight);
        for (ptrdiff_t k = 0; k < count; k++) s[k] *= share;
        batch->slopes[2 * i] = -wrong * share;
        batch->slopes[2 * i + 1] = own_weight * share;
        loss += top - right - logf(share);
    }
    return loss;
}

/* Adds the gradient of one score, times `slope`, to those of its query and its entity. */
MPIPS_INLINE void add_score_gradient(const edge_batch *batch, const float *query, ptrdiff_t entity,
                                     float slope, float *by_query, float *by_entities) {
    const ptrdiff_t dim = batch->dim;
    const float *row = batch->entities + entity * dim;
    add_scaled(by_query, row, slope, dim);
    add_scaled(by_entities + entity * dim, query, slope, dim);
    if (batch->model == MODEL_TRANSE) add_scaled(by_entities + entity * dim, row, -slope, dim);
}

/* Completes the gradients. `by_queries` and `by_entities` come with the negatives' part in them. */
MPIPS_CLONES static void add_gradients(const edge_batch *batch, float *by_queries,
                                       float *by_entities, float *const by_relations[2]) {
    const ptrdiff_t dim = batch->dim, half = dim / 2;
    for (ptrdiff_t i = 0; i < 2 * batch->edges; i++) {
        const float *query = batch->queries + i * dim, *slopes = batch->slopes + 2 * i;
        ptrdiff_t own = batch->ends[i];
        float *g = by_queries + i * dim;
        add_score_gradient(batch, query, answer_of(batch, i), slopes[0], g, by_entities);
        if (slopes[1] != 0) add_score_gradient(batch, query, own, slopes[1], g, by_entities);
        float *restrict de = by_entities + own * dim;
        if (batch->model == MODEL_DOT) {
            add_scaled(de, g, 1, dim);
            continue;
        }
        const float *restrict e = batch->entities + own * dim;
        const float *restrict r = batch->relations[i >= batch->edges] + relation_offset(batch, i);
        float *restrict dr = by_relations[i >= batch->edges] + relation_offset(batch, i);
        if (batch->model == MODEL_COMPLEX) {
#pragma GCC ivdep
            for (ptrdiff_t k = 0, j = half; k < half; k++, j++) {
                de[k] += g[k] * r[k] + g[j] * r[j];
                de[j] += g[j] * r[k] - g[k] * r[j];
                dr[k] += g[k] * e[k] + g[j] * e[j];
                dr[j] += g[j] * e[k] - g[k] * e[j];
            }
        } else if (batch->model == MODEL_DISTMULT) {
            for (ptrdiff_t k = 0; k < dim; k++) de[k] += g[k] * r[k];
            for (ptrdiff_t k = 0; k < dim; k++) dr[k] += g[k] * e[k];
        } else {
            add_scaled(de, g, 1, dim);
            add_scaled(dr, g, 1, dim);
        }
    }
}

/* Adds the gradient of the N3 penalty, the sum of a row's cubed magnitudes, for each of its `uses`. */
MPIPS_CLONES static void add_penalty(int model, const float *rows, const int32_t *uses,
                                     ptrdiff_t count, ptrdiff_t dim, float penalty, float *by_rows) {
    const ptrdiff_t half = dim / 2;
    for (ptrdiff_t i = 0; i < count; i++) {
        const float *restrict w = rows + i * dim;
        float *restrict g = by_rows + i * dim, factor = 3 * penalty * uses[i];
        if (!uses[i]) continue;
        if (model == MODEL_COMPLEX) {
#pragma GCC ivdep
            for (ptrdiff_t k = 0, j = half; k < half; k++, j++) {
                float pull = factor * sqrtf(w[k] * w[k] + w[j] * w[j]);
                g[k] += pull * w[k];
                g[j] += pull * w[j];
            }
        } else {
            for (ptrdiff_t k = 0; k < dim; k++) g[k] += factor * fabsf(w[k]) * w[k];
        }
    }
}

#endif
