//! The decoder's formula, for every family. It is recorded, and not run.

use anyhow::Result;
use ferrotile::DataType::{F32, S32};
use ferrotile::{ActMul, Attention, Embed, Experts, Norm, Plan, Prefetch, Recorder, Rope, Route};

use crate::array::{Array, optional};
use crate::batch::Batch;
use crate::cache::{Cache, PAGE};
use crate::weights::{Layer, Linear, Matrix, Mlp, product};
use crate::{Config, Model};

/// One pass of a batch through a model, with a row of each array for each token.
pub(crate) struct Pass<'a> {
    model: &'a Model,
    pub recorder: Recorder,
    /// The residual stream.
    stream: Array,
    /// Its norm, which a branch reads.
    x: Array,
    /// What a branch gives, and the next norm adds to the stream.
    y: Array,
    qkv: Array,
    /// q and k, once they are rotated.
    rotated: [Array; 2],
    attended: Array,
    gate_up: Array,
    gated: Array,
    /// A router's logits, and the weights and indices of its choices.
    routes: [Array; 3],
}

impl<'a> Pass<'a> {
    /// Records every layer. They add the batch's keys and values to the `cache`.
    pub fn new(model: &'a Model, batch: &Batch, cache: &mut Cache) -> Result<Self> {
        let (mut pass, device) = (Self::allocate(model, batch.rows())?, &model.device);
        let embed =
            Embed::new(model.embeddings.view()?, batch.tokens.view()?, pass.stream.view_mut()?);
        pass.recorder.add(embed.scale(model.config.embedding_scale).plan(device)?)?;
        for (at, (layer, kv)) in model.layers.iter().zip(&mut cache.layers).enumerate() {
            pass.norm(&layer.before[0], at > 0)?;
            layer.qkv.record(&mut pass.recorder, device, &pass.x, &mut pass.qkv)?;
            pass.rotate(layer, batch, &cache.rotations[layer.kind.rotation], kv)?;
            pass.attend(layer, batch, kv)?;
            pass.prefetch(layer, batch)?;
            layer.out.record(&mut pass.recorder, device, &pass.attended, &mut pass.y)?;
            pass.norm_result(&layer.after[0])?;

            pass.norm(&layer.before[1], true)?;
            match &layer.mlp {
                Mlp::Dense(linears) => pass.mlp(linears)?,
                Mlp::Mixture(router, experts) => pass.mixture(router, experts)?,
            }
            pass.norm_result(&layer.after[1])?;
        }
        Ok(pass)
    }

    /// Records the head too. The logits have no soft cap yet.
    pub fn logits(&mut self) -> Result<Array> {
        let Model { config, device, embeddings, norm, head, .. } = self.model;
        let mut logits = Array::zeros(device, F32, &[self.x.desc.dims()[0], config.vocabulary])?;
        self.norm(norm, true)?;
        match head {
            Some(head) => head.record(&mut self.recorder, device, &self.x, &mut logits)?,
            None => self.recorder.add(
                product(self.x.view()?, embeddings.view()?, logits.view_mut()?).plan(device)?,
            )?,
        }
        Ok(logits)
    }

    /// `x = norm(stream)`, after `stream += y` if it `adds`.
    fn norm(&mut self, weight: &Array, adds: bool) -> Result<()> {
        let norm = match adds {
            true => Norm::new(self.y.view()?, self.x.view_mut()?)
                .residual_in_place(self.stream.view_mut()?),
            false => Norm::new(self.stream.view()?, self.x.view_mut()?),
        };
        Ok(self.recorder.add(rms(self.model, norm, weight)?)?)
    }

    /// `y = norm(y)`, in the families that have that.
    fn norm_result(&mut self, weight: &Option<Array>) -> Result<()> {
        let Some(weight) = weight else { return Ok(()) };
        Ok(self.recorder.add(rms(self.model, Norm::in_place(self.y.view_mut()?), weight)?)?)
    }

    fn rotate(
        &mut self,
        layer: &Layer,
        batch: &Batch,
        [cos, sin]: &[Array; 2],
        [keys, values]: &mut [Array; 2],
    ) -> Result<()> {
        let Config { heads, head_width, eps, family, .. } = self.model.config;
        let (q, kv) = self
            .qkv
            .part(0, &[batch.rows(), heads[0] + 2 * heads[1], head_width])?
            .split_at(1, heads[0])?;
        let ((k, v), [new_q, new_k]) = (kv.split_at(1, heads[1])?, &mut self.rotated);
        let rope = Rope::new(q, new_q.view_mut()?, cos.view()?, sin.view()?)
            .k(k, new_k.view_mut()?)
            .positions(batch.positions.view()?)
            .q_weight(optional(&layer.head_norms[0])?)
            .k_weight(optional(&layer.head_norms[1])?)
            .weight_offset(family.is_gemma.into())
            .eps(eps)
            .caches(v, keys.view_mut()?, values.view_mut()?, batch.slots.view()?);
        Ok(self.recorder.add(rope.plan(&self.model.device)?)?)
    }

    fn attend(&mut self, layer: &Layer, batch: &Batch, [keys, values]: &[Array; 2]) -> Result<()> {
        let Config { heads, head_width, score_scale, score_cap, .. } = self.model.config;
        for run in &batch.runs {
            let dims = [run.sequences, run.queries, heads[0], head_width];
            let (q, out) = (
                self.rotated[0].part(run.first_row, &dims)?,
                self.attended.part_mut(run.first_row, &dims)?,
            );
            let attention = Attention::new(q, keys.view()?, values.view()?, out)
                .causal(true)
                .pages(
                    batch
                        .pages
                        .part(run.first_sequence, &[run.sequences, batch.pages.desc.dims()[1]])?,
                )
                .k_ends(batch.ends.part(run.first_sequence, &[run.sequences])?)
                .sinks(optional(&layer.sinks)?)
                .scale(score_scale);
            let attention = layer.kind.window.into_iter().fold(attention, Attention::window);
            self.recorder.add(
                score_cap
                    .into_iter()
                    .fold(attention, Attention::softcap)
                    .plan(&self.model.device)?,
            )?;
        }
        Ok(())
    }

    /// Attention to a short context leaves the memory idle, so the next weights can come meanwhile.
    fn prefetch(&mut self, layer: &Layer, batch: &Batch) -> Result<()> {
        let Model { config: Config { heads, head_width, .. }, device, .. } = self.model;
        let keys = batch.pages.desc.elements() * PAGE;
        if batch.rows() > 64 || 4 * keys * heads[1] * head_width > Prefetch::MOST_TRAFFIC {
            return Ok(());
        }
        let (Mlp::Dense([next, _]) | Mlp::Mixture(next, _)) = &layer.mlp;
        Ok(self.recorder.add(Prefetch::new([layer.out.first()?, next.first()?]).plan(device)?)?)
    }

    fn mlp(&mut self, [gate_up, down]: &[Linear; 2]) -> Result<()> {
        let Model { config, device, .. } = self.model;
        gate_up.record(&mut self.recorder, device, &self.x, &mut self.gate_up)?;
        let (gate, up) = self.gate_up.view()?.split_at(1, config.inner)?;
        self.recorder.add(
            ActMul::new(gate, up, self.gated.view_mut()?)
                .activation(config.activation)
                .plan(device)?,
        )?;
        down.record(&mut self.recorder, device, &self.gated, &mut self.y)
    }

    fn mixture(&mut self, router: &Linear, [gate_up, down]: &[Matrix; 2]) -> Result<()> {
        let (Model { config, device, .. }, [logits, weights, indices]) =
            (self.model, &mut self.routes);
        router.record(&mut self.recorder, device, &self.x, logits)?;
        let route = Route::new(logits.view()?, weights.view_mut()?, indices.view_mut()?);
        self.recorder.add(route.normalize(config.mixture.normalizes).plan(device)?)?;
        let layers = [gate_up.experts()?, down.experts()?];
        let experts = Experts::new(
            self.x.view()?,
            indices.view()?,
            weights.view()?,
            layers,
            self.y.view_mut()?,
        );
        let experts = match config.mixture.swiglu {
            Some([alpha, limit]) => experts.interleaved(true).alpha(alpha).limit(limit),
            None => experts.activation(config.activation),
        };
        Ok(self.recorder.add(experts.plan(device)?)?)
    }

    fn allocate(model: &'a Model, rows: usize) -> Result<Self> {
        let Config { width, inner, heads, head_width, mixture, .. } = model.config;
        let inner = if model.layers.iter().all(|it| it.kind.has_experts) { 0 } else { inner };
        let typed =
            |dtype, dims: &[usize]| Array::zeros(&model.device, dtype, &[&[rows], dims].concat());
        let new = |dims: &[usize]| typed(model.dtype, dims);
        Ok(Self {
            model,
            recorder: Recorder::new(&model.device),
            stream: new(&[width])?,
            x: new(&[width])?,
            y: new(&[width])?,
            qkv: new(&[(heads[0] + 2 * heads[1]) * head_width])?,
            rotated: [new(&[heads[0], head_width])?, new(&[heads[1], head_width])?],
            attended: new(&[heads[0] * head_width])?,
            gate_up: new(&[2 * inner])?,
            gated: new(&[inner])?,
            routes: [
                typed(F32, &[mixture.experts])?,
                typed(F32, &[mixture.top_k])?,
                typed(S32, &[mixture.top_k])?,
            ],
        })
    }
}

fn rms<'a>(model: &'a Model, norm: Norm<'a>, weight: &'a Array) -> Result<Plan<'a>> {
    let Config { eps, family, .. } = model.config;
    Ok(norm
        .rms(true)
        .eps(eps)
        .weight(weight.view()?)
        .weight_offset(family.is_gemma.into())
        .plan(&model.device)?)
}
