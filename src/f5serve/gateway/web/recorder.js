// Records one clip from the microphone.

const MAX_SECONDS = 30; // the longest reference that the server takes whole

const REFUSALS = {
  NotAllowedError: "The microphone is blocked. Allow it for this page, or choose a file.",
  NotFoundError: "No microphone was found. Connect one, or choose a file.",
};

/** Starts at once. Returns `stop()`, and `clip`, a promise of the recorded File. */
export async function record() {
  if (!navigator.mediaDevices) throw new Error("Browsers record only over HTTPS or on localhost. Choose a file instead.");
  // The filters meant for calls would colour the cloned voice.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`);
  });
  const recorder = new MediaRecorder(stream);
  const stop = () => recorder.stop();
  const limit = setTimeout(stop, MAX_SECONDS * 1000);
  const clip = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => {
      clearTimeout(limit);
      for (const track of stream.getTracks()) track.stop();
      resolve(new File([data], "Recording", { type: data.type }));
    };
  });
  recorder.start();
  return { stop, clip };
}
