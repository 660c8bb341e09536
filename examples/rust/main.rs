//! Runs Silero VAD over several files of raw 16-bit mono samples at 16 kHz, all at once.

mod recurra;

use recurra::{Input, Output, Pool, Result};

const RATE: i64 = 16000;
// The model takes each frame together with the samples before it.
const FRAME: usize = 512;
const CONTEXT: usize = 64;

struct Recording<'a> {
    path: &'a str,
    id: i64,
    samples: Vec<f32>,
    speech_frames: usize,
}

fn read_samples(path: &str) -> Result<Vec<f32>> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let whole = bytes.chunks_exact(2).map(|pair| i16::from_le_bytes([pair[0], pair[1]]));
    Ok([0.0; CONTEXT].into_iter().chain(whole.map(|sample| sample as f32 / 32768.0)).collect())
}

fn run(model: &str, paths: &[String]) -> Result<()> {
    let mut pool = Pool::load(model, "stateN", "state")?;
    let mut live = Vec::new();
    for path in paths {
        let samples = read_samples(path)?;
        live.push(Recording { path, id: pool.open()?, samples, speech_frames: 0 });
    }
    for frame in 0.. {
        let window = frame * FRAME..(frame + 1) * FRAME + CONTEXT;
        for ended in live.iter().filter(|recording| recording.samples.len() < window.end) {
            pool.close(ended.id)?;
            println!("{}: speech in {} of {frame} frames", ended.path, ended.speech_frames);
        }
        live.retain(|recording| recording.samples.len() >= window.end);
        if live.is_empty() {
            break;
        }
        let rows = live.len() as i64;
        let ids: Vec<i64> = live.iter().map(|recording| recording.id).collect();
        let x: Vec<f32> = live.iter().flat_map(|r| &r.samples[window.clone()]).copied().collect();
        let mut probabilities = vec![0.0f32; live.len()];
        pool.step(
            &ids,
            &[Input::new(&x, &[rows, window.len() as i64]), Input::new(&[RATE], &[])],
            &mut [Output::new(&mut probabilities, &[rows, 1])],
        )?;
        for (recording, probability) in live.iter_mut().zip(probabilities) {
            recording.speech_frames += usize::from(probability >= 0.5);
        }
    }
    Ok(())
}

fn main() {
    let outcome = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, model, paths @ ..] if !paths.is_empty() => run(model, paths),
        _ => Err("give silero_vad.onnx, then one or more files of raw samples".into()),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
