//! Safe code cannot reach memory that a view, an operation or a plan still borrows. These promises
//! rest on hand-written lifetimes, so each has a program that must not compile.

/// Makes two doc tests for each promise. After `hold`, `misuse` and then `last_use` must not
/// compile. The other order must, so that only the borrow can be what the compiler refuses.
macro_rules! promises {
    ($($name:ident: $hold:literal, $misuse:literal, $last_use:literal;)*) => {$(
        #[doc = promises!(@test "compile_fail", $hold, $misuse, $last_use)]
        #[doc = promises!(@test "no_run", $hold, $last_use, $misuse)]
        mod $name {}
    )*};
    (@test $mode:literal, $($statement:literal),*) => {
        concat!(
            "```", $mode, "\n",
            "use ferrotile::*;\n",
            "let device = Device::open(DeviceId::Cpu)?;\n",
            "let [mut x, mut y, mut z] = [(); 3].map(|()| device.zeros::<f32>(1).unwrap());\n",
            "let (mut slice, one) = (vec![0.0f32], TensorDesc::packed(DataType::F32, &[1])?);\n",
            "let (input, output) = (x.view(&[1])?, y.view_mut(&[1])?);\n",
            $($statement, ";\n",)*
            "Ok::<(), Error>(())\n",
            "```"
        )
    };
}

/// The promises that the plan of every operation makes.
macro_rules! plans {
    ($($operation:ident: $plan:literal;)*) => {$(
        mod $operation {
            promises! {
                keeps_its_input: $plan, "drop(x)", "plan.run()?";
                hides_its_output: $plan, "y.to_vec()?", "plan.run()?";
                keeps_its_device: $plan, "drop(device)", "plan.run()?";
            }
        }
    )*};
}

plans! {
    norm: "let mut plan = Norm::new(input, output).plan(&device)?";
    cast: "let mut plan = Cast::new(input, output).plan(&device)?";
    gemm: "let mut plan = Gemm::new(input.clone(), input, output).plan(&device)?";
}

promises! {
    a_view_keeps_its_buffer_unchanged: "", "x.write(0, &[1.0])?", "drop(input)";
    an_output_is_the_only_view: "", "y.view(&[1])?", "drop(output)";
    a_view_keeps_its_slice:
        "let view = Tensor::from_slice_as(&slice, one)?", "slice.clear()", "drop(view)";
    an_output_hides_its_slice:
        "let view = TensorMut::from_slice_as(&mut slice, one)?", "slice.first()", "drop(view)";
    an_output_is_given_once: "", "Norm::in_place(output)", "output.desc()";
    // Without `Clone`, this copies the reference.
    an_output_cannot_be_cloned:
        "let copy = (&output).clone()", "Norm::in_place(output)", "copy.desc()";
    a_plan_keeps_an_optional_input:
        "let mut plan = Norm::new(input, output).weight(z.view(&[1])?).plan(&device)?",
        "drop(z)", "plan.run()?";
    a_plan_hides_an_optional_output:
        "let mut plan = Norm::new(input, output).mean_out(z.view_mut(&[1])?).plan(&device)?",
        "z.to_vec()?", "plan.run()?";
    a_plan_hides_what_it_changes_in_place:
        "let mut plan = Norm::in_place(output).plan(&device)?", "y.to_vec()?", "plan.run()?";
    a_plan_runs_on_one_thread_at_a_time:
        "let mut plan = Norm::in_place(output).plan(&device)?; let shared = &plan",
        "plan.run()?", "drop(shared)";
    a_plan_hides_its_output_until_it_is_recorded:
        "let plan = Norm::in_place(output).plan(&device)?",
        "y.to_vec()?", "Recorder::new(&device).add(plan)?";
    a_recorded_plan_is_given_up:
        "let mut plan = Norm::in_place(output).plan(&device)?",
        "Recorder::new(&device).add(plan)?", "plan.run()?";
    a_finished_recorder_takes_no_more:
        "let mut recorder = Recorder::new(&device)",
        "recorder.finish()?", "recorder.add(Norm::in_place(output).plan(&device)?)?";
    a_recording_replays_on_one_thread_at_a_time:
        "let mut recording = Recorder::new(&device).finish()?; let shared = &recording",
        "recording.replay()?", "drop(shared)";
}
