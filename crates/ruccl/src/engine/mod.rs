//! The vendors' libraries that move data between accelerators, and how the ranks choose one.

mod composed;
#[cfg(feature = "ascend")]
mod hccl;
#[cfg(feature = "cuda")]
mod nccl;

use ruda_core::{Device, Result, error};
use ruda_tensor::{Stream, Tensor};

use crate::{combine::Combiner, group::Group, header::Header, placement::machine_token, transport::Work};

/// Queues work on contiguous tensors of one device, which have announced their use of the stream.
pub(crate) trait Engine: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether its own reduction follows Ruda's rules for NaN, overflow and half types.
    fn can_reduce(&self, combiner: &Combiner) -> bool;

    fn queue(&self, work: &Work, stream: &Stream) -> Result<()>;

    fn send(&self, source: &Tensor, peer: usize, stream: &Stream) -> Result<()>;

    fn receive(&self, target: &Tensor, peer: usize, stream: &Stream) -> Result<()>;
}

/// A vendor's library that has been loaded for a device.
trait Vendor {
    /// Tells the device from the others of its machine.
    fn device_token(&self) -> Result<u64>;

    /// What rank 0 makes, and the others need in order to connect.
    fn new_id(&self, is_first: bool) -> Result<Vec<u64>>;

    fn connect(&self, id: &[u64], group: &Group) -> Result<Box<dyn Engine>>;
}

fn vendor_of(device: Device) -> Option<Box<dyn Vendor>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => nccl::vendor(index),
        #[cfg(feature = "ascend")]
        Device::Ascend(index) => hccl::vendor(index),
        _ => None,
    }
}

type Chosen<'a> = (Device, &'a dyn Engine);

impl Group {
    /// The engine that has been chosen for this kind of device, and the one device that it works on.
    pub(crate) fn chosen_engine(&self, device: Device) -> Option<Chosen<'_>> {
        let (own, engine) = self.engine.get()?.as_ref()?;
        (own.backend() == device.backend()).then_some((*own, &**engine))
    }

    pub(crate) fn await_engine(&self, peer: usize) -> Result<Chosen<'_>> {
        self.patience.poll(|| Ok(self.engine.get().is_none().then_some(peer).into_iter()))?;
        let chosen = self.engine.get().and_then(Option::as_ref).map(|(device, engine)| (*device, &**engine));
        chosen.ok_or_else(|| error!(Collective, "rank {peer} sent through an engine that this rank lacks"))
    }

    /// The first time, the ranks choose together. The header has the kind of device, so they all do so at once.
    pub(crate) fn engine_for(&self, device: Device, header: &Header) -> Result<Option<Chosen<'_>>> {
        if device != Device::Cpu && self.engine.get().is_none() {
            let engine = self.choose_engine(device, header)?;
            self.engine.get_or_init(|| engine.map(|engine| (device, engine)));
        }
        Ok(self.chosen_engine(device))
    }

    fn choose_engine(&self, device: Device, header: &Header) -> Result<Option<Box<dyn Engine>>> {
        if self.size == 1 && !self.settings.is_launched {
            return Ok(Some(Box::new(composed::Alone)));
        }
        let offer = vendor_of(device)
            .and_then(|vendor| Some((vendor.device_token().ok()?, vendor.new_id(self.rank == 0).ok()?, vendor)));
        let seats = self.gather_words(header, &offer.as_ref().map_or([0; 2], |offer| [machine_token(), offer.0]))?;
        let seats = seats.as_chunks::<2>().0;
        let is_usable = seats.iter().enumerate().all(|(rank, seat)| *seat != [0; 2] && !seats[..rank].contains(seat));
        let Some((_, id, vendor)) = offer.filter(|_| is_usable) else { return Ok(None) };
        let engine = vendor.connect(&self.gather_words(header, &id)?[..id.len()], self);
        let failures = self.gather_words(header, &[engine.is_err().into()])?;
        match (engine, failures.iter().position(|&failed| failed != 0)) {
            (Ok(engine), None) => Ok(Some(engine)),
            // Some products of a chip that has HCCL lack it.
            _ if matches!(device, Device::Ascend(_)) => Ok(None),
            (Err(error), _) => Err(error),
            (_, Some(rank)) => Err(error!(Collective, "NCCL could not start on rank {rank}")),
        }
    }
}
