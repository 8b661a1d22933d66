//! A plan: the steps that run one problem.

use std::sync::Arc;

use crate::{
    device::backend::{Command, RawStream},
    error::{Error, Result},
    plan::{
        fit::Fit,
        step::{Call, Loaded, Setting, Step},
        trace,
        workspace::Workspace,
    },
    problem::{operands::Operands, product::Problem},
    solution::derive::Solution,
};

/// A problem, ready to launch any number of times from any thread.
pub struct Plan {
    setting: Arc<Setting>,
    pub(crate) steps: Vec<Step>,
    /// Whether launches go into the trace. Those of tuning and of first-use checks do not.
    traced: bool,
}

impl Plan {
    /// `kernels` are those of the setting's [route](crate::route).
    pub(crate) fn new(setting: Setting, kernels: &[Loaded]) -> Result<Self> {
        let setting = Arc::new(setting);
        let steps = kernels.iter().map(|loaded| Step::new(loaded, &setting));
        Ok(Self { steps: steps.collect::<Result<_>>()?, setting, traced: false })
    }

    /// The same plan, with its launches recorded if `MACROTILE_TRACE` is set.
    pub(crate) fn traced(self) -> Result<Self> {
        Ok(Self { traced: trace::is_on()?, ..self })
    }

    /// The problem.
    pub fn problem(&self) -> &Problem {
        &self.setting.problem
    }

    /// The solution that runs it.
    pub fn solution(&self) -> &Arc<Solution> {
        &self.setting.solution
    }

    /// How the solution runs it.
    pub fn fit(&self) -> &Fit {
        &self.setting.fit
    }

    /// Its launches, in order. There are none if D is empty.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The workspace that [`launch`](Self::launch) needs.
    pub fn workspace_bytes(&self) -> u64 {
        self.fit().workspace_bytes()
    }

    /// Enqueues the GEMM. This never compiles, allocates or synchronises, so a graph can capture it.
    ///
    /// # Safety
    /// The operands must be device memory laid out as the problem says, and `stream` must belong
    /// to the plan's device. Until the GEMM completes, the operands and workspace must stay
    /// alive, and nothing else may touch D, `aux`, `amax` or the workspace or write the inputs.
    /// The outputs of a pointer array must overlap neither each other nor any input.
    pub unsafe fn launch(
        &self,
        operands: &Operands,
        workspace: Workspace,
        stream: RawStream,
    ) -> Result<()> {
        let problem = self.problem();
        operands.validate(problem)?;
        let has_steps = !self.steps.is_empty();
        let parts =
            has_steps.then(|| workspace.divide(self.fit(), problem, operands)).transpose()?;
        if operands.amax != 0 && !operands.raises_amax {
            let clear = Command::Fill { address: operands.amax, bytes: size_of::<f32>(), value: 0 };
            // SAFETY: the caller vouches for `amax`.
            unsafe { self.setting.device.backend().enqueue(clear, stream)? };
        }
        let Some(parts) = parts else { return Ok(()) };
        let call = Call { operands, parts, stream };
        let mut has_written = false;
        for step in &self.steps {
            // SAFETY: the call was just checked against the problem, and the caller vouches for its memory.
            match unsafe { step.launch(&call) } {
                // A refusal promises that D is untouched, and that the call can run again.
                Err(Error::Refused(why)) if has_written => return Err(Error::Device(why)),
                outcome => outcome?,
            }
            has_written |= step.kernel().solution().is_some()
                && (self.fit().schedule.whole_tiles > 0 || self.fit().sliced);
        }
        if self.traced {
            trace::record(problem, operands);
        }
        Ok(())
    }
}
